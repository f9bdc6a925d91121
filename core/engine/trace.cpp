#include "core/engine/trace.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/base/users_files.h"

namespace mini {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kTraceVersion = 1;

// JSON has no NaN, and writes null for it.
double real(const Json& json) { return json.is_null() ? NAN : json.get<double>(); }

[[noreturn]] void refuse(const std::string& path, int line, const std::string& message) {
  throw Error({.code = Code::file_corrupt,
               .message = message,
               .help = "make the trace with --trace FILE",
               .where = {path, line}});
}

// False at the end, and for the half line that a killed run leaves.
bool read_line(std::istream& in, std::string& line, const std::string& path, int number) {
  line.clear();
  std::streambuf& buffer = *in.rdbuf();
  for (int c = 0; (c = buffer.sbumpc()) != EOF; line += static_cast<char>(c)) {
    if (c == '\n') return true;
    if (std::ssize(line) == kLongestLine) refuse(path, number, "the line is longer than 1 MiB");
  }
  return false;
}

// Copying a value recurses, so its depth is bounded.
Json parse(const std::string& line) {
  return Json::parse(line, [](int depth, Json::parse_event_t, Json&) { return depth < 3; });
}

// A fraction or a huge number is not cast, but fails as any other wrong type does.
int64_t whole(const Json& json) {
  return json.is_number_float() ? json.get_ref<const int64_t&>() : json.get<int64_t>();
}

}  // namespace

Sketch Sketch::of(const Array& array) {
  Sketch sketch{.shape = array.shape.dims()};
  for (int64_t i = 0; i < std::ssize(array.values); ++i) {
    const double x = array.values[i];
    const uint64_t draw = Random{}.bits(i);
    sketch.hash += mix(draw ^ bits_as<uint32_t>(array.values[i] + 0.0F));  // -0 is 0
    if (std::isinf(x)) continue;  // it may be meant; the hash has it
    sketch.norm += x * x;
    sketch.buckets[(std::ssize(array.values) <= kBuckets ? i : draw >> 1) % kBuckets] +=
        (draw & 1) != 0 ? x : -x;
  }
  sketch.norm = std::sqrt(sketch.norm);
  return sketch;
}

double Sketch::distance(const Sketch& other) const {
  double sum = 0;
  for (int i = 0; i < kBuckets; ++i)
    sum += (buckets[i] - other.buckets[i]) * (buckets[i] - other.buckets[i]);
  return std::sqrt(sum);
}

class Trace::Watcher : public Observer {
 public:
  Watcher(Trace& trace, BatchRunner& runner) : trace_(trace), runner_(runner) {}

  void after(int number) override {
    const Step& step = plan().steps[number];
    const int64_t iteration = trace_.iteration_.value_or(runner_.batch());
    if (!trace_.first_) trace_.first_ = iteration;
    if (iteration - *trace_.first_ >= trace_.iterations_) return;
    for (const Argument& argument : step.arguments) {
      const Buffer& buffer = plan().buffers[argument.operand.buffer];
      const Content& content = buffer.content;
      const bool result = step.pass == Pass::update ||
                          (buffer.writer >= 0 && (step.op == nullptr || !step.layers.empty()));
      if (argument.access == Access::read || content.id < 0 || !argument.wanted || !result)
        continue;
      const Shape& shape = content.is_value() ? net().values[content.id].shape
                                              : net().params[content.id].format.shape;
      const Sketch sketch = Sketch::of(runner_.read(argument.operand, shape));
      const Json entry{{"iteration", iteration},    {"phase", name_of(net().phase)},
                       {"batch", runner_.batch()},  {"pass", name_of(step.pass)},
                       {"layer", layer_of(buffer)}, {"blob", content.name},
                       {"shape", sketch.shape},     {"hash", sketch.hash},
                       {"norm", sketch.norm},       {"sketch", sketch.buckets}};
      trace_.out_ << entry.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
    }
    if (trace_.out_.flush()) return;
    throw Error({.code = Code::io_error,
                 .message = "cannot write " + trace_.path_,
                 .help = "free some space, or lower --trace-iterations",
                 .where = {trace_.path_}});
  }

 private:
  const Net& net() const { return runner_.net(); }
  const Plan& plan() const { return runner_.plan(); }

  // The layer as the prototxt has it, so that fused and unfused runs compare.
  const std::string& layer_of(const Buffer& buffer) const {
    const Content& content = buffer.content;
    return net()
        .nodes[content.kind == Content::Kind::param ? net().params[content.id].node : buffer.writer]
        .spec.name;
  }

  Trace& trace_;
  BatchRunner& runner_;
};

Trace::Trace(const std::string& path, int64_t iterations) : path_(path), iterations_(iterations) {
  require_writable(path);
}

Trace::~Trace() = default;

void Trace::watch(BatchRunner& runner) {
  const DeviceState& device_state = runner.executor().device_state();
  if (watchers_.empty()) {
    require_no_input(path_);
    out_.open(path_);
    out_ << Json{{"minitrain_trace", kTraceVersion},
                 {"run", device_state.describe()},
                 {"precision", name_of(*device_state.settings().precision)}}
         << '\n';
  }
  runner.observe(watchers_.emplace_back(std::make_unique<Watcher>(*this, runner)).get());
}

TraceReader::TraceReader(const std::string& path) : path_(path), in_(path) {
  require_exists(path, "trace");
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored))
    refuse(path, 0, "this is a folder, not a trace");
  std::string line;
  read_line(in_, line, path, 1);
  try {
    const Json header = parse(line);
    if (const int64_t version = whole(header.at("minitrain_trace")); version > kTraceVersion) {
      refuse(path, 1,
             cat("the trace has version ", version, ", and this minitrain reads up to ",
                 kTraceVersion));
    }
    run_ = header.at("run");
    precision_ = header.at("precision");
  } catch (const Json::exception&) {
    refuse(path, 1, "this is not a trace");
  }
}

std::optional<TraceEntry> TraceReader::next() {
  std::string line;
  if (!read_line(in_, line, path_, ++line_)) return std::nullopt;
  try {
    const Json json = parse(line);
    TraceEntry entry{whole(json.at("iteration")),
                     json.at("phase"),
                     whole(json.at("batch")),
                     json.at("pass"),
                     json.at("layer"),
                     json.at("blob"),
                     {{}, static_cast<uint64_t>(whole(json.at("hash"))), real(json.at("norm"))}};
    for (const Json& size : json.at("shape")) entry.sketch.shape.push_back(whole(size));
    for (int i = 0; i < Sketch::kBuckets; ++i)
      entry.sketch.buckets[i] = real(json.at("sketch").at(i));
    return entry;
  } catch (const Json::exception&) {
    refuse(path_, line_, "this line of the trace is damaged");
  }
}

}  // namespace mini
