#include "core/engine/debug_checker.h"

#include <algorithm>

#include "core/base/fault.h"
#include "core/base/text.h"

namespace mini {
namespace {

// Hashing every input after every step would double what debug mode reads. Built-in layers take
// theirs as const, so a large one is hashed again only after its last reader, or a custom one.
constexpr int64_t kAlwaysHashed = 4 << 20;

constexpr int64_t kFindingsBytes = sizeof(Findings);

bool is_real(const Format& format) { return format.type == Type::f32 || format.type == Type::bf16; }

// Each argument may be probed twice, and around a custom layer each buffer and gap twice.
int64_t most_findings(const Plan& plan) {
  int64_t count = 4 * (std::ssize(plan.buffers) + 1);
  for (const Step& step : plan.steps) count += 2 * std::ssize(step.arguments);
  return count;
}

}  // namespace

DebugChecker::DebugChecker(Executor& executor)
    : executor_(executor),
      device_state_(executor.device_state()),
      plan_(executor.plan()),
      diagnosis_(executor.net(), plan_),
      has_custom_layer_(std::any_of(plan_.steps.begin(), plan_.steps.end(),
                                    [&](const Step& s) { return is_custom(s); })),
      known_(plan_.buffers.size()),
      capacity_(most_findings(plan_)),
      used_(capacity_),
      findings_(device_state_.device().allocate(capacity_ * kFindingsBytes)),
      reached_(device_state_.device().allocate_pinned(sizeof(int64_t))) {}

bool DebugChecker::is_custom(const Step& step) const {
  return step.op == nullptr && !plan_.nodes[step.node].type->built_in;
}

bool DebugChecker::hashes(int step, const Argument& argument) const {
  const Buffer& buffer = plan_.buffers[argument.operand.buffer];
  return argument.access != Access::read || is_custom(plan_.steps[step]) || buffer.last == step ||
         buffer.format.bytes() <= kAlwaysHashed;
}

void DebugChecker::begin(int64_t batch, bool new_iteration) {
  batch_ = batch;
  blamed_node_ = -1;
  awaited_.clear();
  queued_.clear();
  scopes_.clear();
  for (size_t i = 0; i < known_.size(); ++i) {
    known_[i].probed = false;
    const bool sums_gradients =
        plan_.buffers[i].content.kind == Content::Kind::param_diff && !plan_.buffers[i].key.empty();
    if (new_iteration || !sums_gradients) known_[i].infinity.reset();
  }
}

void DebugChecker::before(int step) {
  const Step& at = plan_.steps[step];
  if (at.barrier || is_custom(at)) settle();
  if (awaited_.empty()) clear_findings();
  Awaited& awaited = awaited_.emplace_back(Awaited{.step = step, .met_at = used_});
  if (at.pass == Pass::update || at.contract || at.collective) return launch_probes();
  std::vector<Tensor> outputs;
  std::vector<Tensor> others;
  for (const Argument& argument : at.arguments) {
    const Operand& operand = argument.operand;
    if (!std::exchange(known_[operand.buffer].probed, true) && argument.access == Access::read) {
      awaited.met.push_back(operand);
      queue_probe(executor_.tensor(operand));
    }
    const bool poisoned = argument.access == Access::write && is_real(operand.format);
    (poisoned ? outputs : others).push_back(executor_.tensor(operand));
  }
  launch_probes();
  executor_.run_op("poison", others, outputs, plan_.red_zone);
  if (!is_custom(at)) return;
  bystanders_ = find_bystanders(step);
  bystanders_at_ = probe_bystanders();
}

void DebugChecker::after(int step) {
  const Step& at = plan_.steps[step];
  if (at.pass == Pass::update || at.contract || at.barrier || at.collective) return settle();
  if (!at.arguments.empty()) awaited_.back().arguments_at = used_;
  for (const Argument& argument : at.arguments)
    queue_probe(executor_.tensor(argument.operand), {plan_.red_zone, hashes(step, argument)});
  if (is_custom(at)) {
    const int64_t now = probe_bystanders();
    settle();
    judge_bystanders(step, bystanders_at_, now);
  }
  if (has_custom_layer_) poison_the_dead(step);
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

void DebugChecker::launch_probes() {
  const int64_t count = std::ssize(queued_);
  if (count == 0) return;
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

void DebugChecker::settle() {
  const std::vector<Awaited> all = std::exchange(awaited_, {});
  if (all.empty()) return;
  FaultRecord record;
  try {
    launch_probes();
    record = device_state_.fetch<PassState>(executor_.state()).pending;
    results_.resize(used_);
    if (used_ > 0)
      device_state_.device().copy(results_.data(), findings_.get(), used_ * kFindingsBytes);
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
  const Findings* end = first + arguments.size();
  const Findings* damaged =
      std::find_if(first, end, [](const Findings& f) { return f.damage != Findings::kNone; });
  if (damaged == end) return;
  const Argument& argument = arguments[damaged - first];
  const Format& format = argument.operand.format;
  const int64_t past = static_cast<int64_t>(damaged->damage) - plan_.red_zone;
  const int64_t byte = past < 0 ? past : format.bytes() + past;
  const int64_t element =
      byte >= 0 ? byte / size_of(format.type) : -ceil_div(-byte, size_of(format.type));
  fail(
      {.code = Code::buffer_overrun,
       .message = cat("a kernel wrote element ", element, " of ", argument.slot.str(),
                      ", which has ", counted(format.shape.count(), "element")),
       .help = "correct the kernel's bounds; a View in place of the raw pointer checks each access",
       .blob = plan_.buffers[argument.operand.buffer].content.name},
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
    if (!hashes(step, argument)) continue;
    const Findings& found = results_[awaited.arguments_at + i];
    const int buffer = argument.operand.buffer;
    const Content& content = plan_.buffers[buffer].content;
    if (std::exchange(known_[buffer].hash, found.hash) != found.hash &&
        argument.access == Access::read) {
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
  known = {true, found.hash, nullptr};
  if (const uint64_t nan = std::min(found.nan, found.poison); nan != Findings::kNone) {
    if (inherited) fail(*inherited);
    fail(diagnosis_.non_finite(step, operand.buffer, static_cast<int64_t>(nan), NAN, batch_), step);
  }
  if (found.infinity == Findings::kNone) return;
  const float value = found.infinity % 2 == 0 ? INFINITY : -INFINITY;
  const auto position = static_cast<int64_t>(found.infinity / 2);
  known.infinity = inherited
                       ? inherited
                       : std::make_shared<Infinity>(Infinity{
                             diagnosis_.non_finite(step, operand.buffer, position, value, batch_),
                             plan_.steps[step].node});
}

// A raw kernel can write anywhere, so around a custom layer all other memory is watched too.
std::vector<DebugChecker::Bystander> DebugChecker::find_bystanders(int step) {
  const std::vector<Argument>& arguments = plan_.steps[step].arguments;
  std::map<int64_t, int64_t> live;
  std::vector<Bystander> all;
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    const Buffer& buffer = plan_.buffers[i];
    if (buffer.key.empty() && (step < buffer.first || step > buffer.last)) continue;
    if (buffer.in_arena()) live[buffer.offset] = round_up(buffer.format.bytes(), kAlignment);
    if (std::none_of(arguments.begin(), arguments.end(),
                     [&](const Argument& a) { return a.operand.buffer == i; })) {
      all.push_back({i, raw_bytes(executor_.address(i), buffer.format.bytes())});
    }
  }
  if (!device_state_.settings().separate_buffers) {
    live[plan_.arena_bytes] = 0;
    int64_t end = 0;
    for (const auto& [offset, bytes] : live) {
      if (offset > end) all.push_back({-1, raw_bytes(device_state_.arena(0) + end, offset - end)});
      end = offset + bytes;
    }
  }
  return all;
}

int64_t DebugChecker::probe_bystanders() {
  const int64_t first = used_;
  for (const Bystander& bystander : bystanders_) queue_probe(bystander.bytes);
  launch_probes();
  return first;
}

void DebugChecker::judge_bystanders(int step, int64_t before, int64_t after) {
  for (size_t i = 0; i < bystanders_.size(); ++i) {
    if (results_[before + i].hash == results_[after + i].hash) continue;
    const int buffer = bystanders_[i].buffer;
    fail({.code = Code::buffer_overrun,
          .message = cat("a kernel wrote into ",
                         buffer < 0 ? "unused memory" : plan_.buffers[buffer].content.str(),
                         ", far from the layer's own buffers"),
          .help = "correct the kernel's indexing; a View in place of the raw pointer checks each "
                  "access"},
         step);
  }
}

// Run::at() hands out only live buffers. A layer that kept a raw pointer now reads NaN through it.
void DebugChecker::poison_the_dead(int step) {
  std::vector<Tensor> dead;
  for (const Argument& argument : plan_.steps[step].arguments) {
    const Buffer& buffer = plan_.buffers[argument.operand.buffer];
    if (buffer.in_arena() && buffer.last == step && is_real(buffer.format))
      dead.push_back(executor_.tensor(argument.operand));
  }
  launch_probes();
  executor_.run_op("poison", {}, dead, int64_t{0});
}

void DebugChecker::fail(Report report, int step) {
  blamed_node_ = plan_.steps[step].node;
  diagnosis_.blame(report, step);
  throw Error(std::move(report));
}

void DebugChecker::fail(const Infinity& infinity) {
  blamed_node_ = infinity.node;
  throw Error(infinity.report);
}

}  // namespace mini
