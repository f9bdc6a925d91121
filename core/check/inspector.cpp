#include "core/check/inspector.h"

#include <algorithm>

#include "core/base/text.h"

namespace mini {
namespace {

bool is_real(const Format& format) { return format.type == Type::f32 || format.type == Type::bf16; }

}  // namespace

Inspector::Inspector(Executor& executor)
    : executor_(executor),
      session_(executor.session()),
      plan_(executor.plan()),
      diagnosis_(executor.net(), plan_),
      has_custom_layer_(std::any_of(plan_.steps.begin(), plan_.steps.end(),
                                    [&](const Step& s) { return is_custom(s); })),
      known_(plan_.buffers.size()) {}

bool Inspector::is_custom(const Step& step) const {
  return step.op == nullptr && !plan_.nodes[step.node].type->plugin.empty();
}

void Inspector::begin(int64_t batch, bool new_iteration) {
  batch_ = batch;
  blamed_node_ = -1;
  for (size_t i = 0; i < known_.size(); ++i) {
    known_[i].hash.reset();
    const bool sums_gradients =
        plan_.buffers[i].content.kind == Content::Kind::param_diff && !plan_.buffers[i].key.empty();
    if (new_iteration || !sums_gradients) known_[i].infinity.reset();
  }
}

void Inspector::before(int step) {
  const Step& at = plan_.steps[step];
  if (at.pass == Pass::update) return;
  if (!at.contract) meet_inputs(step);
  std::vector<Tensor> outputs;
  for (const Argument& argument : at.arguments) {
    if (argument.access == Access::write && is_real(argument.operand.format))
      outputs.push_back(executor_.tensor(argument.operand));
  }
  executor_.run_op("poison", {}, outputs);
  executor_.run_op("paint_red_zones", {}, red_zones(at));
  if (is_custom(at)) watch_bystanders(step);
}

void Inspector::after(int step) {
  try {
    check_record();
    if (plan_.steps[step].pass == Pass::update) return;
    check_red_zones(step);
    check_arguments(step);
    check_bystanders(step);
    if (has_custom_layer_) poison_the_dead(step);
  } catch (Error& error) {
    diagnosis_.blame(error, step);  // a CUDA failure belongs to the step just run
    throw;
  }
}

Tensor Inspector::raw_bytes(std::byte* data, int64_t count) const {
  return {
      data, {{count}, Type::u8}, session_.device().kind(), {&executor_.state()->pending.miss.word}};
}

std::vector<Findings> Inspector::probe(const std::vector<Tensor>& tensors) {
  std::vector<Findings> found(tensors.size());
  const auto bytes = static_cast<int64_t>(found.size() * sizeof(Findings));
  if (bytes == 0) return found;
  if (bytes > results_bytes_) results_ = session_.device().allocate(results_bytes_ = 2 * bytes);
  executor_.run_op("probe", tensors, {raw_bytes(results_.get(), bytes)});
  session_.device().copy(found.data(), results_.get(), bytes);
  return found;
}

// Two for each argument: before it, and from its last byte on.
std::vector<Tensor> Inspector::red_zones(const Step& step) {
  std::vector<Tensor> zones;
  if (plan_.red_zone == 0) return zones;
  for (const Argument& argument : step.arguments) {
    std::byte* data = executor_.address(argument.operand.buffer);
    zones.push_back(raw_bytes(data - plan_.red_zone, plan_.red_zone));
    zones.push_back(raw_bytes(data + argument.operand.format.bytes(), plan_.red_zone));
  }
  return zones;
}

// Weights and inputs were written by no step, so they are looked at when first read.
void Inspector::meet_inputs(int step) {
  std::vector<Operand> operands;
  std::vector<Tensor> tensors;
  for (const Argument& argument : plan_.steps[step].arguments) {
    if (argument.access != Access::read || known_[argument.operand.buffer].hash) continue;
    operands.push_back(argument.operand);
    tensors.push_back(executor_.tensor(argument.operand));
  }
  const std::vector<Findings> found = probe(tensors);
  for (size_t i = 0; i < found.size(); ++i) check_values(step, operands[i], found[i], nullptr);
}

void Inspector::check_record() {
  const auto state = session_.fetch<PassState>(executor_.state());
  if (!state.pending.any()) return;
  const Report report = diagnosis_.explain(state.pending, batch_);
  if (report.code == Code::non_finite) {
    const Known& known = known_[diagnosis_.locate(state.pending.bad).first];
    if (known.infinity) fail(*known.infinity);
  }
  fail(report, std::min(state.pending.bad.step(), state.pending.miss.step()));
}

void Inspector::check_red_zones(int step) {
  const Step& at = plan_.steps[step];
  const std::vector<Tensor> zones = red_zones(at);
  if (zones.empty()) return;
  std::byte* result = session_.lasting("red zone", sizeof(int64_t));
  executor_.run_op("check_red_zones", zones, {raw_bytes(result, sizeof(int64_t))});
  const auto first = session_.fetch<int64_t>(result);
  if (first == Findings::kNone) return;
  const int64_t zone = first / plan_.red_zone;
  const Argument& argument = at.arguments[zone / 2];
  const Format& format = argument.operand.format;
  const int64_t byte = first % plan_.red_zone + (zone % 2 == 0 ? -plan_.red_zone : format.bytes());
  const int64_t element =
      byte >= 0 ? byte / size_of(format.type) : -ceil_div(-byte, size_of(format.type));
  fail(
      {.code = Code::buffer_overrun,
       .message = cat("a kernel wrote element ", element, " of ", argument.slot.str(),
                      ", which has ", counted(format.shape.count(), "element")),
       .help = "correct the kernel's bounds; a View in place of the raw pointer checks each access",
       .blob = plan_.buffers[argument.operand.buffer].content.name},
      step);
}

void Inspector::check_arguments(int step) {
  const Step& at = plan_.steps[step];
  if (at.contract) return;
  std::vector<Tensor> tensors;
  std::shared_ptr<const Infinity> inherited;
  for (const Argument& argument : at.arguments) {
    tensors.push_back(executor_.tensor(argument.operand));
    if (argument.access != Access::write && !inherited)
      inherited = known_[argument.operand.buffer].infinity;
  }
  const std::vector<Findings> found = probe(tensors);
  for (size_t i = 0; i < found.size(); ++i) {
    const Argument& argument = at.arguments[i];
    const int buffer = argument.operand.buffer;
    if (argument.access == Access::read && found[i].hash != known_[buffer].hash) {
      fail({.code = Code::input_modified,
            .message = cat("the layer changed ", argument.slot.str(), ", which it may only read"),
            .help = "write to a top, or to scratch: other steps still need this buffer",
            .blob = plan_.buffers[buffer].content.name},
           step);
    }
  }
  for (size_t i = 0; i < found.size(); ++i) {
    const Argument& argument = at.arguments[i];
    // Scratch is the layer's own business, and so is an output that nothing reads.
    const bool judged = plan_.buffers[argument.operand.buffer].content.id >= 0 && argument.wanted;
    known_[argument.operand.buffer].hash = found[i].hash;
    if (argument.access == Access::read || !judged) continue;
    if (argument.access == Access::write && found[i].poison != Findings::kNone) {
      Report report{
          .code = Code::unwritten_output,
          .message = cat("the layer left part of ", argument.slot.str(), " unwritten"),
          .help = "write every element, zeros too: buffers are reused, and nothing clears them"};
      diagnosis_.point_at(report, argument.operand.buffer, found[i].poison, batch_);
      report.record = report.source = "";
      fail(report, step);
    }
    check_values(step, argument.operand, found[i], inherited);
  }
}

void Inspector::check_values(int step, const Operand& operand, const Findings& found,
                             const std::shared_ptr<const Infinity>& inherited) {
  Known& known = known_[operand.buffer];
  known = {found.hash, nullptr};
  if (const int64_t nan = std::min(found.nan, found.poison); nan != Findings::kNone) {
    if (inherited) fail(*inherited);
    fail(diagnosis_.non_finite(step, operand.buffer, nan, NAN, batch_), step);
  }
  if (found.infinity == Findings::kNone) return;
  known.infinity = inherited;
  if (inherited) return;
  const std::vector<int64_t> index = Format{operand.format.shape}.index_at(found.infinity);
  const std::vector<int64_t> strides = operand.format.strides();
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  const Type type = operand.format.type;
  const float value =
      session_.read(executor_.address(operand.buffer) + offset * size_of(type), {{1}, type})
          .values[0];
  known.infinity = std::make_shared<Infinity>(
      Infinity{diagnosis_.non_finite(step, operand.buffer, found.infinity, value, batch_),
               plan_.steps[step].node});
}

// A raw kernel can write anywhere, so around a custom layer all other memory is watched too.
void Inspector::watch_bystanders(int step) {
  const std::vector<Argument>& arguments = plan_.steps[step].arguments;
  std::map<int64_t, int64_t> live;
  bystanders_.clear();
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    const Buffer& buffer = plan_.buffers[i];
    if (buffer.key.empty() && (step < buffer.first || step > buffer.last)) continue;
    if (buffer.in_arena()) live[buffer.offset] = round_up(buffer.format.bytes(), kAlignment);
    if (std::none_of(arguments.begin(), arguments.end(),
                     [&](const Argument& a) { return a.operand.buffer == i; })) {
      bystanders_.push_back({i, raw_bytes(executor_.address(i), buffer.format.bytes())});
    }
  }
  if (!session_.settings().separate_buffers) {
    live[plan_.arena_bytes] = 0;
    int64_t end = 0;
    for (const auto& [offset, bytes] : live) {
      if (offset > end)
        bystanders_.push_back({-1, raw_bytes(session_.arena(0) + end, offset - end)});
      end = offset + bytes;
    }
  }
  std::vector<Tensor> tensors;
  for (const Bystander& bystander : bystanders_) tensors.push_back(bystander.bytes);
  const std::vector<Findings> found = probe(tensors);
  for (size_t i = 0; i < found.size(); ++i) bystanders_[i].hash = found[i].hash;
}

void Inspector::check_bystanders(int step) {
  const std::vector<Bystander> watched = std::exchange(bystanders_, {});
  std::vector<Tensor> tensors;
  tensors.reserve(watched.size());
  for (const Bystander& bystander : watched) tensors.push_back(bystander.bytes);
  const std::vector<Findings> found = probe(tensors);
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i].hash == watched[i].hash) continue;
    const int buffer = watched[i].buffer;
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
void Inspector::poison_the_dead(int step) {
  std::vector<Tensor> dead;
  for (const Argument& argument : plan_.steps[step].arguments) {
    const Buffer& buffer = plan_.buffers[argument.operand.buffer];
    if (buffer.in_arena() && buffer.last == step && is_real(buffer.format))
      dead.push_back(executor_.tensor(argument.operand));
  }
  executor_.run_op("poison", {}, dead);
}

void Inspector::fail(Report report, int step) {
  blamed_node_ = plan_.steps[step].node;
  diagnosis_.blame(report, step);
  throw Error(std::move(report));
}

void Inspector::fail(const Infinity& infinity) {
  blamed_node_ = infinity.node;
  throw Error(infinity.report);
}

}  // namespace mini
