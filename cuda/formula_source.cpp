#include "cuda/formula_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "core/base/text.h"
#include "core/plan/probe.h"

namespace mini::cuda {
namespace {

constexpr const char* kMemoryText =
#include <formula_memory.cuh.inc>
    ;
constexpr const char* kLoopsText =
#include <formula_loops.cuh.inc>
    ;

#define MINI_FUNCTION(name, text)                                                           \
  "__device__ inline float do_" #name "(float a, float b = 0, float c = 0) { return " #text \
  "; "                                                                                      \
  "}\n"
constexpr const char* kVerbsText = MINI_ELEMENTWISE_VERBS(MINI_FUNCTION);
#undef MINI_FUNCTION

#define MINI_NAME(name, text) #name,
constexpr const char* kVerbNames[] = {MINI_ELEMENTWISE_VERBS(MINI_NAME)};
#undef MINI_NAME

// Writes one of the bodies that formula_loops.cuh describes.
class BodyWriter {
 public:
  BodyWriter(const Kernel& kernel, const std::vector<Instruction>& code, int lanes,
             std::vector<int64_t>& words)
      : kernel_(kernel), code_(code), lanes_(lanes), words_(words) {
    for (int n = 0; n < std::ssize(code); ++n) write(n, code[n]);
    for (size_t k = 0; &code == &kernel.staged && k < kernel.tiles.size(); ++k)
      lanes_text_ += fmt::format("port.out[{}][k] = {};\n", k, value(kernel.tiles[k]));
  }

  std::string text(const char* name) const {
    const auto is_by_group = [](const Instruction& i) { return i.by_group && !i.by_row; };
    return fmt::format(
        "struct {} {{\nstatic constexpr int V = {}, kRowSums = {}, kLast = {};\n"
        "static constexpr bool kSums = {}, kByGroup = {};\n"
        "{}double totals[{}] = {{}};\nstruct Loaded {{\n{}}};\n"
        "__device__ void fix(const Arguments& a, Index group, Index c) {{\n{}"
        "#pragma unroll\nfor (int k = 0; k < V; ++k) {{\n{}}}\n}}\n"
        "__device__ void fetch(const Arguments& a, Index group, Index row, Index c, Loaded& l) "
        "{{\n{}}}\n"
        "__device__ void work(const Arguments& a, Index group, Index row, Index c, Loaded& l, "
        "Port<V>& port, int round = kLast) {{\nconstexpr int k = 0;\n{}"
        "#pragma unroll\nfor (int k = 0; k < V; ++k) {{\n{}}}\nif (round < kLast) return;\n{}}}\n"
        "__device__ void gather(const Arguments& a, Index at) {{\n{}}}\n"
        "template <class Visit>\n__device__ void each_sum(const Arguments& a, const Visit& visit) "
        "{{\n{}}}\ntemplate <class Visit>\n__device__ void each_row_sum(const Arguments& a, int "
        "round, const Visit& visit) {{\n{}}}\n__device__ void report(const Arguments& a) "
        "{{\n{}}}\n}};\n",
        name, lanes_, row_sum_count_, kernel_.last_round, !sums_.empty(),
        std::ranges::any_of(code_, is_by_group), members_, std::max(totals_, 1), loaded_,
        fixed_loads_, fixed_lanes_, fetches_, row_text_ + outputs_, lanes_text_, stores_, gathers_,
        sums_, row_sums_, reports_);
  }

 private:
  std::string word(int64_t value) {
    words_.push_back(value);
    return cat("a.words[", words_.size() - 1, ']');
  }

  static std::string tensor(const Instruction& i, int which = 0) {
    return cat("a.tensors[", i.arguments[which], ']');
  }
  static const char* type_of(const Instruction& i) { return i.bits ? "bit" : name_of(i.type); }

  std::string value(int n) const { return code_[n].by_row ? cat('v', n) : cat('v', n, "[k]"); }

  // Strides that are alike share a word, and so their arithmetic.
  std::string stride(int64_t size) {
    const auto [known, fresh] = strides_.try_emplace(size);
    if (fresh) known->second = cat("Index(", word(size), ')');
    return known->second;
  }

  std::string offset(const Instruction& i) {
    std::string sum = i.by_channel ? "c" : "Index(0)";
    if (i.first != 0) sum += cat(" + Index(", word(i.first), ')');
    if (i.group_stride != 0) sum += " + group * " + stride(i.group_stride);
    if (i.row_stride != 0) sum += " + row * " + stride(i.row_stride);
    return sum;
  }

  std::string load(int n, const Instruction& i) {
    const std::string form = cat('<', type_of(i), ", ", i.by_channel ? "V" : "1", '>');
    const std::string got = cat("get", form, '(', tensor(i), ", ", offset(i), ");\n");
    if (i.by_row) {
      loaded_ += cat("Raw", form, " r", n, ";\n");
      fetches_ += cat("l.r", n, " = ", got);
    } else {
      fixed_loads_ += cat("const auto r", n, " = ", got);
    }
    return cat("lane(", i.by_row ? "l.r" : "r", n, i.by_channel ? ", k)" : ", 0)");
  }

  // The mean of what one buffer's partial sums add up.
  std::string mean(const Instruction& i, int which) {
    const auto [known, fresh] = total_of_.try_emplace(i.arguments[which], totals_);
    if (fresh) {
      if (totals_ == 0)
        members_ += cat("__device__ int parts(const Arguments& a) { return *(const long long*)",
                        tensor(i), "; }\n");
      gathers_ += fmt::format("totals[{}] += partials<{}>({})[at];\n", totals_++,
                              i.wide ? "double" : "float", tensor(i, which));
    }
    const auto share = bits_as<int64_t>(1 / static_cast<double>(i.detail));
    return cat("(totals[", known->second, "] * __longlong_as_double(", word(share), "))");
  }

  void add_up(int n, const Instruction& i) {
    const char* type = i.wide ? "double" : "float";
    const std::string term = cat(type, '(', value(i.in[0]), ')');
    members_ += fmt::format("{} s{}[V] = {{}};\n", type, n);
    lanes_text_ += fmt::format("if (round == kLast) s{}[k] += {};\n", n,
                               i.verb == Verb::squares ? cat(term, " * ", term) : term);
    sums_ += fmt::format("visit(s{}, {}, a.parts() * {});\n", n, tensor(i),
                         word(kernel_.partials_for_each_total(i, 1)));
  }

  void add_across(int n, const Instruction& i) {
    const int round = std::countr_zero(i.rounds);
    loaded_ += cat("float s", n, " = 0;\n");
    lanes_text_ += fmt::format("if (round == {}) l.s{} += {};\n", round, n, value(i.in[0]));
    row_sums_ += fmt::format("if (round == {}) visit({}, &Loaded::s{}, (float*){});\n", round,
                             row_sum_count_++, n, tensor(i));
  }

  std::string expression(int n, const Instruction& i) {
    switch (i.verb) {
      case Verb::input: return i.own_sum >= 0 ? cat("l.s", i.own_sum) : load(n, i);
      case Verb::constant:
        return i.detail == 0 ? "0.0F" : cat("__uint_as_float(", word(i.detail), ')');
      case Verb::round: return cat("rounded<", type_of(i), ">(", value(i.in[0]), ')');
      case Verb::uniform:
        return cat("uniform(", word(i.detail), ", *a.batch, ", offset(i),
                   i.by_channel ? " + k)" : ")");
      case Verb::winner: return "port.winner[k]";
      case Verb::total: return mean(i, 0);
      case Verb::variance: {
        const std::string plain = mean(i, 0);
        return cat("maximum(", mean(i, 1), " - ", plain, " * ", plain, ", 0)");
      }
      case Verb::weigh:
        members_ +=
            cat("__device__ const float* weights(const Arguments& a) { return (const float*)",
                tensor(i), "; }\n");
        [[fallthrough]];
      default:
        if (is_window(i.verb)) return "port.result[k]";
        std::vector<std::string> operands;
        for (const int operand : i.in) operands.push_back(value(operand));
        return cat("do_", kVerbNames[static_cast<int>(i.verb)], '(', join(operands), ')');
    }
  }

  // The compiler would take a row's root or quotient again for each lane.
  bool is_shared_by_lanes(int n) {
    const Instruction& i = code_[n];
    const auto is_ready = [&](int m) { return !code_[m].by_row || shared_.contains(m); };
    return !i.by_channel && (i.verb == Verb::input || i.verb < Verb::constant) &&
           std::ranges::all_of(i.in, is_ready) && shared_.insert(n).second;
  }

  void store(int n, const Instruction& i) {
    const std::string at = offset(i);
    stores_ +=
        fmt::format("const auto w{0} = put<{1}>({2}, {3}, o{0});\n", n, type_of(i), tensor(i), at);
    if (i.zeros > 0) {
      stores_ += fmt::format("if (c + V == a.channels()) clear<{}, V>({}, {} + V, {});\n",
                             type_of(i), tensor(i), at, word(i.zeros));
    }
    if (!kernel_.tallies(i)) return;
    const std::string findings = cat("a.findings + ", i.arguments[0] * sizeof(Findings) / 8);
    members_ += cat("Tally t", n, ";\n");
    stores_ += fmt::format("if (a.findings) t{0}.add({1}, {2}, w{0});\n", n, findings, at);
    reports_ += fmt::format("if (a.findings) t{}.report({});\n", n, findings);
  }

  void write(int n, const Instruction& i) {
    if (i.verb == Verb::output) {
      outputs_ += cat("float o", n, "[V];\n");
      lanes_text_ += cat('o', n, "[k] = ", value(i.in[0]), ";\n");
      store(n, i);
    } else if (i.verb == Verb::tap_sums) {
      members_ +=
          cat("__device__ char* tap_sums(const Arguments& a) { return ", tensor(i), "; }\n");
      lanes_text_ += cat("port.out[0][k] = ", value(i.in[0]), ";\n");
    } else if (i.verb == Verb::row_sum && kernel_.last_round > 0) {
      add_across(n, i);
    } else if (is_partial(i.verb) || i.verb == Verb::row_sum) {
      add_up(n, i);
    } else if (i.by_row) {
      (is_shared_by_lanes(n) ? row_text_ : lanes_text_) +=
          cat("const float v", n, " = ", expression(n, i), ";\n");
    } else {
      members_ += cat("float v", n, "[V];\n");
      fixed_lanes_ += cat(value(n), " = ", expression(n, i), ";\n");
    }
  }

  const Kernel& kernel_;
  const std::vector<Instruction>& code_;
  int lanes_;
  std::vector<int64_t>& words_;
  std::map<int64_t, std::string> strides_;
  std::map<int, int> total_of_;  // by argument
  std::set<int> shared_;
  int totals_ = 0;
  int row_sum_count_ = 0;
  std::string row_text_, members_, loaded_, fixed_loads_, fixed_lanes_, fetches_, outputs_,
      lanes_text_, stores_, gathers_, sums_, row_sums_, reports_;
};

std::string window_text(const Kernel& kernel, const Blocks& b) {
  const Sliding& window = *kernel.window;
  const auto axis = [&](const Sliding::Axis& a, int tile, int patch) {
    return fmt::format("Axis<{}, {}, {}, {}, {}, {}>", a.kernel, a.stride, a.pad, window.transposed,
                       tile, patch);
  };
  const auto has = [&](Verb verb) { return kernel.find(verb) != nullptr; };
  const char* reduction = has(Verb::pool)         ? "kPool"
                          : has(Verb::weigh)      ? "kWeigh"
                          : has(Verb::route)      ? "kRoute"
                          : kernel.has(is_window) ? "kLargest"
                                                  : "kNone";
  return fmt::format(
      "struct Sliding {{\nusing Vertical = {};\nusing Horizontal = {};\nusing T = {};\n"
      "static constexpr Reduction kReduction = {};\nstatic constexpr bool kTapSums = {};\n"
      "static constexpr int kChannels = {}, kSlots = {}, kThreads = {}, kInFlight = {};\n}};\n",
      axis(window.v, b.tile_height, b.patch_height), axis(window.h, b.tile_width, b.patch_width),
      name_of(window.type), reduction, has(Verb::tap_sums), b.across * b.lanes, b.down, b.threads,
      b.in_flight);
}

std::string loop_text(const Kernel& kernel, const Blocks& b) {
  switch (b.loop) {
    case Blocks::Loop::rows: return cat("loop_over_rows<Main, ", b.in_flight, ">(a);");
    case Blocks::Loop::whole_rows:
      return fmt::format("loop_over_whole_rows<Main, {}, {}, {}>(a);", b.in_flight, b.across,
                         b.down);
    case Blocks::Loop::channels: return cat("loop_over_channels<Main, ", b.in_flight, ">(a);");
    case Blocks::Loop::parts: return "loop_over_parts<Main>(a);";
    default: return kernel.window ? "Windows<Sliding, Stage, Main>{a}.run();" : "";
  }
}

}  // namespace

KernelSource KernelSource::of(const Kernel& kernel, const Blocks& b, int tensors, bool large) {
  const Sliding window = kernel.window.value_or(Sliding{});
  const std::pair<const char*, int64_t> sizes[] = {{"parts", 0},  // argument() sets it
                                                   {"groups", kernel.groups},
                                                   {"rows", kernel.rows},
                                                   {"channels", kernel.channels},
                                                   {"tiles", b.tiles},
                                                   {"across", b.across},
                                                   {"down", b.down},
                                                   {"from_height", window.v.from},
                                                   {"from_width", window.h.from},
                                                   {"to_height", window.v.to},
                                                   {"to_width", window.h.to}};

  KernelSource source;
  std::string names;
  for (const auto& [name, size] : sizes) {
    names += fmt::format("__device__ Index {}() const {{ return words[{}]; }}\n", name,
                         source.words.size());
    source.words.push_back(size);
  }

  source.body = BodyWriter(kernel, kernel.code, b.lanes, source.words).text("Main");
  if (kernel.window) {
    source.body += BodyWriter(kernel, kernel.staged, b.staged_lanes, source.words).text("Stage");
    source.body += window_text(kernel, b);
  }
  source.body += fmt::format(
      "extern \"C\" __global__ void __launch_bounds__({}, {}) formula(const __grid_constant__ "
      "Arguments a) {{\n{}\n}}\n",
      b.threads, b.resident, loop_text(kernel, b));

  const auto is_narrow_access = [](const Instruction& i) {
    return i.is_access() && is_narrow(i.type);
  };
  source.head = fmt::format(
      "using Index = {};\nconstexpr bool kNarrow = {};\nconstexpr unsigned kHashStep = {};\n"
      "struct Arguments {{\nchar* tensors[{}];\nconst long long* batch;\nunsigned long long* "
      "findings;\nlong long "
      "words[{}];\n{}}};\n",
      large ? "long long" : "int", std::ranges::any_of(kernel.code, is_narrow_access), kHashStep,
      tensors, source.words.size(), names);
  return source;
}

std::vector<int64_t> KernelSource::argument(const std::vector<const void*>& addresses,
                                            int64_t parts) const {
  std::vector<int64_t> all;
  all.reserve(addresses.size() + words.size());
  for (const void* address : addresses) all.push_back(bits_as<int64_t>(address));
  all.insert(all.end(), words.begin(), words.end());
  all[addresses.size()] = parts;
  return all;
}

std::string KernelSource::whole_text() const {
  return cat(head, kMemoryText, kVerbsText, kLoopsText, body);
}

}  // namespace mini::cuda
