#include "core/engine/debug_checker.h"

#include <algorithm>

#include "core/base/fault.h"
#include "core/base/text.h"
#include "core/formula/kernel.h"

namespace mini {
namespace {

// Hashing every input after every step would double what debug mode reads. Built-in layers take
// theirs as const, so a large one is hashed again only after its last reader, or a custom one.
constexpr int64_t kAlwaysHashed = 4 << 20;

using Act = Probing::Act;

constexpr size_t kMostTemporaries = 16;  // that are watched in one step
constexpr int64_t kFindingsBytes = sizeof(Findings);

// Each argument may be probed twice.
int64_t most_findings(const Plan& plan) {
  int64_t count = std::ssize(plan.buffers) + 1;
  for (const Step& step : plan.steps)
    count +=
        2 * std::ssize(step.arguments) + (plan.is_custom(step) ? int64_t{kMostTemporaries} : 0);
  return count;
}

std::vector<int> custom_steps_of(const Plan& plan) {
  std::vector<int> steps;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    if (plan.is_custom(plan.steps[i])) steps.push_back(i);
  }
  return steps;
}

std::vector<int> bystanders_of(const Plan& plan, const std::vector<int>& custom_steps) {
  if (custom_steps.empty()) return {};
  std::vector<bool> written(plan.buffers.size());
  for (int step = custom_steps.front(); step <= custom_steps.back(); ++step) {
    for (const Argument& argument : plan.steps[step].arguments) {
      if (argument.access != Access::read) written[argument.operand.buffer] = true;
    }
  }
  std::vector<int> buffers;
  for (int i = 0; i < std::ssize(plan.buffers); ++i) {
    if (!plan.buffers[i].key.empty() && !written[i]) buffers.push_back(i);
  }
  return buffers;
}

bool is_probed(const Step& step) {
  return step.pass != Pass::update && !step.contract && !step.barrier && !step.collective;
}

// A formula's kernel on a GPU hashes what it stores. If a later probe finds that hash in memory,
// then all was written and nothing has changed, so such a buffer needs no poison and no first
// probe. A kernel tallies all the outputs that it can, or none.
std::vector<bool> tallied_buffers(const Plan& plan, DeviceKind device) {
  std::vector<int> writers(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const Argument& argument : step.arguments)
      writers[argument.operand.buffer] += argument.access == Access::read ? 0 : 1;
  }
  const auto is_compared = [&](int number) {
    const Buffer& buffer = plan.buffers[number];
    return writers[number] == 1 && buffer.in_arena() && !buffer.kept &&
           buffer.last > buffer.first && is_probed(plan.steps[buffer.last]);
  };
  std::vector<bool> tallied(plan.buffers.size());
  for (const Step& step : plan.steps) {
    const auto* kernel = std::any_cast<Kernel>(&step.constants);
    if (device != DeviceKind::gpu || kernel == nullptr || !is_probed(step)) continue;
    std::vector<int> outputs;
    for (const Instruction& i : kernel->code) {
      if (kernel->tallies(i)) outputs.push_back(step.arguments[i.arguments[0]].operand.buffer);
    }
    if (!std::ranges::all_of(outputs, is_compared)) continue;
    for (const int buffer : outputs) tallied[buffer] = true;
  }
  return tallied;
}

}  // namespace

DebugChecker::DebugChecker(Executor& executor)
    : executor_(executor),
      device_state_(executor.device_state()),
      plan_(executor.plan()),
      diagnosis_(executor.net(), plan_),
      custom_steps_(custom_steps_of(plan_)),
      tallied_(tallied_buffers(plan_, device_state_.device().kind())),
      known_(plan_.buffers.size()),
      bystanders_(bystanders_of(plan_, custom_steps_)),
      probed_at_(plan_.buffers.size()),
      temporaries_(device_state_.device()),
      capacity_(most_findings(plan_)),
      used_(capacity_),
      findings_(device_state_.device().allocate(capacity_ * kFindingsBytes)),
      reached_(device_state_.device().allocate_pinned(sizeof(int64_t))) {}

// A raw kernel can write anywhere, so whatever a custom step could have changed is hashed again.
bool DebugChecker::hashes(int step, const Argument& argument) const {
  const Buffer& buffer = plan_.buffers[argument.operand.buffer];
  const auto custom = std::ranges::upper_bound(custom_steps_, probed_at_[argument.operand.buffer]);
  return argument.access != Access::read || (custom != custom_steps_.end() && *custom <= step) ||
         buffer.last == step || buffer.format.bytes() <= kAlwaysHashed;
}

bool DebugChecker::is_tallied(const Argument& argument) const {
  return argument.access == Access::write && tallied_[argument.operand.buffer];
}

void DebugChecker::begin(int64_t batch, bool new_iteration) {
  batch_ = batch;
  blamed_step_ = -1;
  awaited_.clear();
  queued_.clear();
  scopes_.clear();
  for (size_t i = 0; i < known_.size(); ++i) {
    known_[i].probed = false;
    probed_at_[i] = -1;
    const bool sums_gradients =
        plan_.buffers[i].content.kind == Content::Kind::param_diff && !plan_.buffers[i].key.empty();
    if (new_iteration || !sums_gradients) known_[i].infinity.reset();
  }
}

void DebugChecker::before(int step) {
  const Step& at = plan_.steps[step];
  if (at.barrier || plan_.is_custom(at)) settle();
  if (!custom_steps_.empty() && step == custom_steps_.front())
    bystander_hashes_ = hash_bystanders();
  if (awaited_.empty()) clear_findings();
  Awaited& awaited = awaited_.emplace_back(Awaited{.step = step, .met_at = used_});
  if (at.pass == Pass::update || at.contract || at.collective) return launch_probes();
  for (const Argument& argument : at.arguments) {
    const Operand& operand = argument.operand;
    if (!std::exchange(known_[operand.buffer].probed, true) && argument.access == Access::read) {
      awaited.met.push_back(operand);
      queue_probe(executor_.tensor(operand));
    }
  }
  for (const Argument& argument : at.arguments) {
    queue_paint(executor_.tensor(argument.operand), argument.access == Access::write &&
                                                        is_real(argument.operand.format.type) &&
                                                        !is_tallied(argument));
  }
  launch_probes();
  if (std::ranges::any_of(at.arguments, [&](const Argument& a) { return is_tallied(a); }))
    executor_.tally_once(findings_.get() + used_ * kFindingsBytes);
  if (!plan_.is_custom(at) || plan_.red_zone == 0) return;
  lent_.clear();
  temporaries_.begin_step(0);
  executor_.lend_once([this](const Format& format, const void* content) {
    return content == nullptr ? lend(format) : nullptr;
  });
}

std::byte* DebugChecker::lend(const Format& format) {
  std::byte* data = temporaries_.take(format.bytes() + 2 * plan_.red_zone) + plan_.red_zone;
  const Tensor bytes = raw_bytes(data, format.bytes());
  queue_paint(bytes, is_real(format.type));
  launch_probes();
  if (lent_.size() < kMostTemporaries) {
    lent_.push_back(bytes);
    awaited_.back().temporaries.push_back(format);
  }
  return data;
}

void DebugChecker::after(int step) {
  const Step& at = plan_.steps[step];
  if (!is_probed(at)) return settle();
  Awaited& awaited = awaited_.back();
  if (!at.arguments.empty()) awaited.arguments_at = used_;
  for (const Argument& argument : at.arguments) {
    awaited.hashed.push_back(hashes(step, argument));
    if (awaited.hashed.back()) probed_at_[argument.operand.buffer] = step;
    queue_probe(executor_.tensor(argument.operand),
                {plan_.red_zone, is_tallied(argument)    ? Act::scan_if_suspect
                                 : awaited.hashed.back() ? Act::scan
                                                         : Act::check_zones});
  }
  for (const Tensor& temporary : std::exchange(lent_, {}))
    queue_probe(temporary, {plan_.red_zone, Act::check_zones});
  if (!custom_steps_.empty() && step == custom_steps_.back()) judge_bystanders();
  if (step + 1 == std::ssize(plan_.steps)) settle();
}

Tensor DebugChecker::raw_bytes(void* data, int64_t count) const {
  return {data,
          {{count}, Type::u8},
          device_state_.device().kind(),
          {&executor_.state()->pending.miss.word}};
}

void DebugChecker::queue_probe(const Tensor& tensor, Probing::Scope scope) {
  MINI_CHECK(used_ < capacity_);
  ++used_;
  queued_.push_back(tensor);
  scopes_.push_back(scope);
}

// It shares the launch of the probes before it, unless it would write what they read.
void DebugChecker::queue_paint(const Tensor& tensor, bool poisons) {
  const auto span = [](const Tensor& t, int64_t red_zone) {
    const auto start = reinterpret_cast<intptr_t>(t.raw());
    return std::pair(start - red_zone, start + t.format().bytes() + red_zone);
  };
  const auto own = span(tensor, plan_.red_zone);
  bool clashes = false;
  for (size_t i = 0; i < queued_.size(); ++i) {
    if (scopes_[i].paints()) continue;
    const auto other = span(queued_[i], scopes_[i].red_zone);
    if (!poisons && other == own) return;  // these very zones are being checked
    clashes |= other.first < own.second && own.first < other.second &&
               (poisons || other != span(tensor, 0));
  }
  if (clashes) launch_probes();
  queued_.insert(queued_.begin(), tensor);
  scopes_.insert(scopes_.begin(), {plan_.red_zone, poisons ? Act::poison : Act::paint_zones});
}

void DebugChecker::launch_probes() {
  if (queued_.empty()) return;
  const int64_t count =
      std::ssize(scopes_) - std::ranges::count_if(scopes_, &Probing::Scope::paints);
  std::byte* first = findings_.get() + (used_ - count) * kFindingsBytes;
  executor_.run_op("probe", std::exchange(queued_, {}), {raw_bytes(first, count * kFindingsBytes)},
                   Probing{std::exchange(scopes_, {}), reached(), used_});
}

void DebugChecker::clear_findings() {
  results_.assign(std::exchange(used_, 0), Findings{});
  if (!results_.empty())
    device_state_.device().copy(findings_.get(), results_.data(),
                                std::ssize(results_) * kFindingsBytes);
  *reached() = 0;
}

void DebugChecker::fetch_findings() {
  results_.resize(used_);
  if (used_ > 0)
    device_state_.device().copy(results_.data(), findings_.get(), used_ * kFindingsBytes);
}

void DebugChecker::settle() {
  const std::vector<Awaited> all = std::exchange(awaited_, {});
  if (all.empty()) return;
  FaultRecord record;
  try {
    launch_probes();
    record = device_state_.fetch<PassState>(executor_.state()).pending;
    fetch_findings();
  } catch (Error& error) {
    // The step that killed the context is the first whose probe never ran.
    const auto lost = [&](const Awaited& a) { return a.arguments_at >= *reached(); };
    diagnosis_.blame(error, std::find_if(all.begin(), all.end() - 1, lost)->step);
    throw;
  }
  for (const Awaited& awaited : all) {
    for (size_t i = 0; i < awaited.met.size(); ++i)
      judge_values(awaited.step, awaited.met[i], results_[awaited.met_at + i], nullptr);
    if (std::min(record.bad.step(), record.miss.step()) <= awaited.step) judge_record(record);
    if (awaited.arguments_at < 0) continue;
    judge_red_zones(awaited);
    judge_arguments(awaited);
  }
}

void DebugChecker::judge_record(const FaultRecord& record) {
  const Report report = diagnosis_.explain(record, batch_);
  if (report.code == Code::non_finite) {
    const Known& known = known_[diagnosis_.locate(record.bad).first];
    if (known.infinity) fail(*known.infinity);
  }
  fail(report, std::min(record.bad.step(), record.miss.step()));
}

void DebugChecker::judge_red_zones(const Awaited& awaited) {
  const std::vector<Argument>& arguments = plan_.steps[awaited.step].arguments;
  const Findings* first = results_.data() + awaited.arguments_at;
  const Findings* end = first + arguments.size() + awaited.temporaries.size();
  const Findings* damaged =
      std::find_if(first, end, [](const Findings& f) { return f.damage != Findings::kNone; });
  if (damaged == end) return;
  const int64_t temporary = damaged - first - std::ssize(arguments);
  const Argument* argument = temporary < 0 ? &arguments[damaged - first] : nullptr;
  const Format& format =
      argument != nullptr ? argument->operand.format : awaited.temporaries[temporary];
  const int64_t past = static_cast<int64_t>(damaged->damage) - plan_.red_zone;
  const int64_t byte = past < 0 ? past : format.bytes() + past;
  const int64_t element =
      byte >= 0 ? byte / size_of(format.type) : -ceil_div(-byte, size_of(format.type));
  fail(
      {.code = Code::buffer_overrun,
       .message = cat("a kernel wrote element ", element, " of ",
                      argument != nullptr ? argument->slot.str() : cat("temporary ", temporary),
                      ", which has ", counted(format.shape.count(), "element")),
       .help = "correct the kernel's bounds; a View in place of the raw pointer checks each access",
       .blob = argument != nullptr ? plan_.buffers[argument->operand.buffer].content.name : ""},
      awaited.step);
}

void DebugChecker::judge_arguments(const Awaited& awaited) {
  const int step = awaited.step;
  const std::vector<Argument>& arguments = plan_.steps[step].arguments;
  std::shared_ptr<const Infinity> inherited;
  for (const Argument& argument : arguments) {
    if (argument.access != Access::write && !inherited)
      inherited = known_[argument.operand.buffer].infinity;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (!awaited.hashed[i]) continue;
    const Findings& found = results_[awaited.arguments_at + i];
    const int buffer = argument.operand.buffer;
    const Content& content = plan_.buffers[buffer].content;
    const int since = std::exchange(known_[buffer].hashed_at, step);
    if (std::exchange(known_[buffer].hash, found.hash) != found.hash &&
        argument.access == Access::read) {
      const auto custom = std::ranges::upper_bound(custom_steps_, since);
      if (custom != custom_steps_.end() && *custom < step && !plan_.is_custom(plan_.steps[step]))
        fail_for_stray_write(buffer, since, step);
      fail({.code = Code::input_modified,
            .message = cat("the layer changed ", argument.slot.str(), ", which it may only read"),
            .help = "write to a top, or to scratch: other steps still need this buffer",
            .blob = content.name},
           step);
    }
    // Scratch is the layer's own business, and so is an output that nothing reads.
    if (argument.access == Access::write)
      known_[buffer].infinity = content.id < 0 ? inherited : nullptr;
    if (argument.access == Access::read || content.id < 0 || !argument.wanted) continue;
    if (argument.access == Access::write && found.poison != Findings::kNone) {
      Report report{
          .code = Code::unwritten_output,
          .message = cat("the layer left part of ", argument.slot.str(), " unwritten"),
          .help = "write every element, zeros too: buffers are reused, and nothing clears them"};
      diagnosis_.point_at(report, buffer, static_cast<int64_t>(found.poison), batch_);
      report.record = report.source = "";
      fail(report, step);
    }
    judge_values(step, argument.operand, found, inherited);
  }
}

void DebugChecker::judge_values(int step, const Operand& operand, const Findings& found,
                                const std::shared_ptr<const Infinity>& inherited) {
  Known& known = known_[operand.buffer];
  known = {true, found.hash, step, nullptr};
  if (const uint64_t nan = std::min(found.nan, found.poison); nan != Findings::kNone) {
    if (inherited) fail(*inherited);
    fail(diagnosis_.non_finite(step, operand.buffer, static_cast<int64_t>(nan), NAN, batch_), step);
  }
  if (found.infinity == Findings::kNone) return;
  const float value = found.infinity % 2 == 0 ? INFINITY : -INFINITY;
  const auto position = static_cast<int64_t>(found.infinity / 2);
  known.infinity =
      inherited ? inherited
                : std::make_shared<Infinity>(Infinity{
                      diagnosis_.non_finite(step, operand.buffer, position, value, batch_), step});
}

std::vector<uint64_t> DebugChecker::hash_bystanders() {
  settle();
  clear_findings();
  for (const int buffer : bystanders_)
    queue_probe(raw_bytes(executor_.address(buffer), plan_.buffers[buffer].format.bytes()));
  launch_probes();
  fetch_findings();
  std::vector<uint64_t> hashes;
  hashes.reserve(results_.size());
  for (const Findings& found : results_) hashes.push_back(found.hash);
  return hashes;
}

void DebugChecker::judge_bystanders() {
  const std::vector<uint64_t> now = hash_bystanders();
  const auto changed = std::ranges::mismatch(now, bystander_hashes_).in1;
  if (changed != now.end()) fail_for_stray_write(bystanders_[changed - now.begin()], -1, kMaxSteps);
}

// By one of the custom steps between these two. The audit then tries to tell which.
void DebugChecker::fail_for_stray_write(int buffer, int after, int before) {
  std::vector<std::string> suspects;
  int last = 0;
  for (const int step : custom_steps_) {
    if (step > after && step < before) suspects.push_back(plan_.title(plan_.steps[last = step]));
  }
  fail({.code = Code::buffer_overrun,
        .message = cat("a kernel wrote into ", plan_.buffers[buffer].content.str(),
                       ", far from the layer's own buffers"),
        .help = "correct the kernel's indexing; a View in place of the raw pointer checks each "
                "access",
        .because = suspects.size() > 1 ? "it was one of " + abridged(suspects) : "",
        .fatal = !plan_.buffers[buffer].key.empty()},  // the weights must not be saved as they are
       last);
}

void DebugChecker::fail(Report report, int step) {
  blamed_step_ = step;
  diagnosis_.blame(report, step);
  throw Error(std::move(report));
}

void DebugChecker::fail(const Infinity& infinity) {
  blamed_step_ = infinity.step;
  throw Error(infinity.report);
}

}  // namespace mini
