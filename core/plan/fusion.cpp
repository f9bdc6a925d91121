// Records what the steps compute as one formula, and lets the scheduler make new steps of it.
#include <algorithm>

#include "core/base/text.h"
#include "core/formula/moments.h"
#include "core/plan/passes.h"
#include "core/plan/schedule.h"

namespace mini {
namespace {

[[noreturn]] void misuse(Code code, const std::string& message, const std::string& help) {
  throw Error({.code = code, .message = message, .help = help});
}

class Recorder {
 public:
  // Whatever else happens, the `required` buffers get their values.
  Recorder(std::vector<Buffer>& buffers, std::vector<bool> required)
      : buffers_(buffers), required_(std::move(required)) {
    formula_.read = [this](const Tensor& tensor) { return read(tensor); };
    formula_.write = [this](const Tensor& tensor, const Term& value) { write(tensor, value); };
  }

  void record(const Step& step, const Node* node) {
    begin(step);
    formula_.random = node != nullptr ? node->random : Random{};
    std::vector<Tensor> tensors;
    for (const Argument& argument : step.arguments) {
      const Tensor::Reporter number{nullptr, static_cast<uint32_t>(tensors.size())};
      tensors.emplace_back(this, argument.operand.format, DeviceKind::cpu, number, argument.wanted);
    }

    if (step.formula) {
      write(tensors.back(), step.formula(std::vector<Term>(tensors.begin(), tensors.end() - 1)));
    } else {
      Run run(step, tensors);
      step.pass == Pass::forward ? node->layer->forward(run) : node->layer->backward(run);
    }

    for (const Argument& argument : step.arguments) {
      if (argument.access != Access::write || !argument.wanted ||
          values_.contains(argument.operand.buffer))
        continue;
      misuse(Code::unwritten_output, cat("the layer left ", argument.slot.str(), " unwritten"),
             "give it a value with write() or map()");
    }

    // Lasting buffers come last, since the step's other results may need what they held.
    for (const auto& [buffer, value] : std::exchange(lasting_, {})) {
      output(buffer, value);
      values_.erase(buffer);
    }
  }

  // What follows a check reads what was checked.
  void pass_through(Step step) {
    begin(step);
    for (const Argument& argument : step.arguments) {
      if (argument.access != Access::read || step.contract) values_.erase(argument.operand.buffer);
    }
    formula_.append({.verb = Verb::step, .detail = std::ssize(steps_)});
    steps_.push_back(std::move(step));
  }

  std::vector<Step> finish() {
    normalise_from_moments(formula_);
    return schedule(formula_, std::move(steps_), buffers_);
  }

 private:
  void begin(const Step& step) {
    step_ = &step;
    formula_.layer = step.node;
    formula_.backward = step.pass == Pass::backward;
  }

  Term read(const Tensor& tensor) {
    const Argument& argument = step_->arguments.at(tensor.reporter().tag);
    const int buffer = argument.operand.buffer;
    const Dims dims = dims_of(tensor.format());
    if (const auto known = values_.find(buffer); known != values_.end())
      return known->second.as(dims);
    if (argument.access == Access::write) {
      misuse(Code::uninitialised_read,
             cat("the layer reads ", argument.slot.str(), " before it writes it"),
             "buffers are reused, and nothing clears them");
    }
    const Term input = formula_.append({Verb::input, dims, {}, buffer, tensor.type()});
    return values_.emplace(buffer, input).first->second;
  }

  void write(const Tensor& tensor, Term value) {
    const Argument& argument = step_->arguments.at(tensor.reporter().tag);
    if (argument.access == Access::read) {
      misuse(Code::input_modified,
             cat("the layer writes ", argument.slot.str(), ", which it may only read"),
             "write to a top, or to scratch: other steps still need this buffer");
    }
    const int buffer = argument.operand.buffer;
    const Dims dims = dims_of(tensor.format());
    value =
        count_of(value.dims()) == count_of(dims) ? value.as(dims) : formula_.spread(value, dims);
    if (!buffers_[buffer].key.empty()) {
      lasting_.emplace_back(buffer, value);
      return;
    }
    if (!values_.emplace(buffer, value).second) {
      misuse(Code::layer_invalid, cat("the layer writes ", argument.slot.str(), " twice"),
             "keep the first result in a Term, and write only the last");
    }

    name(value.number(), buffer);
    if (const Expr& expr = formula_[value];
        expr.verb == Verb::view && count_of(formula_.exprs[expr.in[0]].dims) == count_of(dims))
      name(expr.in[0], buffer);
    if (required_[buffer] && argument.wanted) output(buffer, value);
  }

  // The first buffer to hold it, unless it must end up in a later one.
  void name(int n, int buffer) {
    int& name = formula_.exprs[n].name;
    if (name >= 0 && (required_[name] || !required_[buffer] ||
                      size_of(buffers_[buffer].format.type) < size_of(buffers_[name].format.type)))
      return;
    if (name >= 0 && buffers_[buffer].writer < 0 &&
        buffers_[buffer].content.id == buffers_[name].content.id)
      buffers_[buffer].writer = buffers_[name].writer;
    name = buffer;
  }

  void output(int buffer, Term value) {
    formula_.append({Verb::output, value.dims(), {value.number()}, buffer});
  }

  Formula formula_;
  std::vector<Buffer>& buffers_;
  std::vector<bool> required_;
  std::map<int, Term> values_;  // by buffer
  std::vector<std::pair<int, Term>> lasting_;
  std::vector<Step> steps_;
  const Step* step_ = nullptr;
};

}  // namespace

void fuse(Plan& plan, const PlanRequest& request, const std::map<int, Operand>& gradients) {
  const auto is_recorded = [&](const Step& step) {
    return step.formula || (step.op == nullptr && plan.nodes[step.node].formulas && request.fuse &&
                            !request.unfused.contains(step.node));
  };

  std::vector<bool> required(plan.buffers.size());
  for (size_t i = 0; i < required.size(); ++i) required[i] = plan.buffers[i].kept;
  // A run's health is read from memory, so a top that can saturate is stored.
  for (size_t i = 0; i < required.size() && request.update; ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (buffer.writer < 0 || buffer.content.kind != Content::Kind::value) continue;
    const auto& bounds = plan.nodes[buffer.writer].tops[0].bounds;
    if (bounds && is_finite((*bounds)[1])) required[i] = true;
  }
  for (const auto& entry : gradients) required[entry.second.buffer] = true;
  for (const Step& step : plan.steps) {
    if (is_recorded(step)) continue;
    for (const Argument& argument : step.arguments) required[argument.operand.buffer] = true;
  }

  Recorder recorder(plan.buffers, std::move(required));
  for (Step& step : plan.steps) {
    if (!is_recorded(step)) {
      recorder.pass_through(std::move(step));
      continue;
    }
    const Node& node = plan.nodes[step.node];
    try {
      recorder.record(step, &node);
    } catch (Error& error) {
      error.pass = name_of(step.pass);
      node.spec.blame(error);
      throw;
    }
  }
  plan.steps = recorder.finish();
}

Plan lower(Step step, const Node& node) {
  Plan plan;
  for (Argument& argument : step.arguments) {
    argument.operand.buffer = static_cast<int>(plan.buffers.size());
    Buffer& buffer = plan.buffers.emplace_back();
    buffer.format = argument.operand.format;
    if (argument.access == Access::update) buffer.key = argument.slot.str();
  }
  Recorder recorder(plan.buffers, std::vector<bool>(plan.buffers.size(), true));
  recorder.record(step, &node);
  plan.steps = recorder.finish();
  return plan;
}

}  // namespace mini
