#include "core/plan/diagnosis.h"

#include <algorithm>

#include "core/base/fault.h"
#include "core/base/text.h"
#include "core/data/source.h"

namespace mini {

void Diagnosis::blame(Report& report, int step) const {
  const Step& at = plan_.steps[step];
  if (report.pass.empty()) report.pass = name_of(at.pass);
  if (at.node >= 0) net_.nodes[at.node].spec.blame(report);
}

void Diagnosis::blame_owner(Report& report, const Content& content) const {
  if (content.id < 0) return;
  net_.nodes[content.is_value() ? net_.values[content.id].producer : net_.params[content.id].node]
      .spec.blame(report);
}

void Diagnosis::point_at(Report& report, int buffer, int64_t position, int64_t batch) const {
  const Content& content = plan_.buffers[buffer].content;
  const Shape& shape = content.id < 0       ? plan_.buffers[buffer].format.shape
                       : content.is_value() ? net_.values[content.id].shape
                                            : net_.params[content.id].format.shape;
  report.blob = content.name;
  report.index = Format{shape}.index_at(position);
  const Node* data = content.is_value() ? net_.source_of(content.id) : nullptr;
  if (data == nullptr) return;
  report.source = data->source->name();
  const int64_t row = plan_.turn.of(batch) * data->batch_size + report.index->front();
  const auto top = std::ranges::find(data->tops, net_.behind_aliases(content.id), &PortSpec::id);
  report.record = top == data->tops.end()
                      ? data->source->record_at(row)
                      : data->source->place_in(row, static_cast<int>(top - data->tops.begin()),
                                               position % shape.count(1));
}

Report Diagnosis::non_finite(int step, int buffer, int64_t position, float value,
                             int64_t batch) const {
  const Buffer& held = plan_.buffers[buffer];
  const Content& content = held.content;
  Report report = non_finite_report(value);
  report.message = cat(content.str(), " holds ", exact(value));
  point_at(report, buffer, position, batch);
  if (held.key.ends_with("/pending")) {
    report.message = cat("this batch would make the stored ", content.name, ' ', exact(value));
    report.help =
        "the layer's input is too large: look for a fill value such as 1e20 in the data, "
        "or lower base_lr if the loss was growing";
  } else if (content.kind == Content::Kind::param) {
    report.help =
        "the weights are damaged: start from an earlier snapshot, with a lower base_lr if it was "
        "diverging";
  } else if (content.kind == Content::Kind::value) {
    const Node& producer = net_.nodes[net_.values[content.id].producer];
    if (producer.source)
      report.help = "repair or remove the record, and check the layer's scale and mean";
    if (producer.is_input) report.help = "check the array given for this input";
  }
  if (!held.key.empty() || plan_.steps[step].node < 0) blame_owner(report, content);
  blame(report, step);
  return report;
}

std::pair<int, int64_t> Diagnosis::locate(const BadValue& bad) const {
  const std::vector<Argument>& arguments = plan_.steps[bad.step()].arguments;
  int64_t position = bad.index();
  for (const Argument& argument : arguments) {
    const int64_t span = round_up(argument.operand.format.shape.count(), kChunk);
    if (position < span) return {argument.operand.buffer, position};
    position -= span;
  }
  fail_check("a bad value lies in an argument", __FILE__, __LINE__);
}

bool Diagnosis::blames_gradient(const FaultRecord& record) const {
  return record.bad.step() <= record.miss.step() &&
         plan_.buffers[locate(record.bad).first].content.is_diff();
}

bool Diagnosis::blames_update(const BadValue& bad) const {
  return plan_.steps[bad.step()].name == "check_update" &&
         !plan_.buffers[locate(bad).first].content.is_diff();
}

// After the gradients come lists of as many weights and histories, and at last the clock.
Report Diagnosis::explain_update(const BadValue& bad) const {
  const auto [buffer, position] = locate(bad);
  Report report = non_finite_report(bad.value());
  report.pass = name_of(Pass::update);
  if (buffer == plan_.clock.buffer) {
    report.message = "the learning rate is " + exact(bad.value());
    report.help = "check the solver's gamma and power: a gamma above 1 makes the rate grow";
    return report;
  }
  const Step& step = plan_.steps[bad.step()];
  const auto& constants = std::any_cast<const UpdateConstants&>(step.constants);
  size_t place = 0;
  while (step.arguments[place].operand.buffer != buffer) ++place;
  const Content& content = plan_.buffers[buffer].content;
  point_at(report, buffer, position, 0);
  blame_owner(
      report,
      plan_.buffers[step.arguments[place % constants.lr_mults.size()].operand.buffer].content);
  report.message = cat("the update would make ", content.name, ' ', exact(bad.value()));
  report.help = "lower base_lr or weight_decay, or set clip_gradients";
  if (constants.rule.optimizer.divides() && constants.rule.optimizer.delta == 0)
    report.help = "with delta: 0, a gradient of zero is divided by zero: remove delta";
  return report;
}

Report Diagnosis::explain(const Miss& miss) const {
  const std::vector<Argument>& arguments = plan_.steps[miss.step()].arguments;
  const bool declared = miss.argument() < std::ssize(arguments);
  const bool placed = miss.axis() != Miss::kAnyAxis;
  const bool sane = placed && miss.index() != -Miss::kHuge;
  const std::string used = placed ? cat(sane ? cat("index ", miss.index()) : "a huge or NaN index",
                                        " on axis ", miss.axis(), " of")
                                  : "an index outside";
  Report report{
      .code = Code::out_of_bounds,
      .message = cat("a kernel used ", used, " its view of ",
                     declared ? arguments[miss.argument()].slot.str() : "a temporary"),
      .help =
          "the access was dropped: correct the kernel's indexing, or declare the index with "
          "indices_below()"};
  if (sane) report.value = static_cast<double>(miss.index());
  if (declared) {
    const Operand& operand = arguments[miss.argument()].operand;
    const Content& content = plan_.buffers[operand.buffer].content;
    report.blob = content.name;
    report.because = cat(content.str(), " has the shape ", operand.format.shape);
    report.actual_shape = operand.format.shape.dims();
  }
  blame(report, miss.step());
  return report;
}

Report Diagnosis::explain(const FaultRecord& record, int64_t batch) const {
  const BadValue& bad = record.bad;
  if (record.miss.step() < bad.step()) return explain(record.miss);
  if (blames_update(bad)) return explain_update(bad);
  const auto [buffer, position] = locate(bad);
  // A step that is no validator reports only what is not finite.
  Report report = plan_.steps[bad.step()].contract.value_or(Contract{}).broken_by(bad.value());
  if (report.code == Code::non_finite)
    return non_finite(bad.step(), buffer, position, bad.value(), batch);
  point_at(report, buffer, position, batch);
  blame(report, bad.step());
  return report;
}

}  // namespace mini
