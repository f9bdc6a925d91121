// The likeliest cause of a run that does not learn, from its readings.
#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/health/history.h"

namespace mini::health {

// Large inputs do no harm if small weights or a normalisation take them down at once.
std::optional<History::Cause> History::input_cause() const {
  const Vitals* given = input(readings_[0]);
  const auto& layers = readings_[0].layers;
  const auto first = std::ranges::find_if(
      layers, [](const auto& layer) { return layer.second.weight.has_value(); });
  if (given == nullptr || first == layers.end() || maker(first->first).bottoms.empty() ||
      !maker(first->first).bottoms[0].contracts.empty())
    return std::nullopt;  // indices have no scale
  const bool large = given->size > 10 && first->second.size > std::min(10.0, given->size / 1000) &&
                     first->second.size > 0.5;
  if (!large && (given->spread > 0.02 || first->second.spread > 0.02)) return std::nullopt;
  const double size = large ? given->size : given->spread;
  if (size == 0) return std::nullopt;
  return Cause{
      fmt::format(
          "the inputs have a {} of about {:.3g}, and the usual fillers and rates are for about 1",
          large ? "size" : "spread", size),
      fmt::format("multiply them by about {:.2g}, as transform_param's scale does", 1 / size),
      true};
}

std::optional<History::Cause> History::update_cause() const {
  double most = 0;
  double latest = 0;
  for (const Reading& reading : readings_) {
    latest = 0;
    for (const auto& [value, vitals] : reading.layers) {
      const auto first = readings_[0].layers.find(value);
      if (!vitals.weight || first == readings_[0].layers.end() ||
          first->second.weight.value_or(0) == 0)
        continue;
      const double shrunk = *vitals.weight / *first->second.weight;
      if (shrunk < 0.1 && job_.rule.optimizer.weight_decay > 0) {
        return Cause{
            fmt::format("weight_decay is {}, and by iteration {} the weights of {} had "
                        "shrunk to {:.2g} of their size",
                        job_.rule.optimizer.weight_decay, reading.iteration, vitals.name, shrunk),
            "lower weight_decay; 0.0005 is usual"};
      }
      latest = std::max(latest, vitals.update_ratio().value_or(0));
    }
    most = std::max(most, latest);
  }
  if (most > 0.1)
    return Cause{
        fmt::format(
            "one update changed a layer's weights by {:.2g} times their size, where 0.001 is usual",
            most),
        "lower base_lr; mini_check --find-rate suggests one"};
  if (most > 0 && most < 3e-5)
    return Cause{fmt::format("no update changed a layer's weights by more than {:.2g} of their "
                             "size, where 0.001 is usual",
                             most),
                 "raise base_lr; mini_check --find-rate suggests one"};
  return std::nullopt;
}

History::Cause History::likeliest_cause() const {
  for (const Report& warning : given_) {
    for (const Code code : {Code::no_gradient, Code::dead_layer, Code::squashed_scores,
                            Code::batchnorm_statistics, Code::rate_vanishes, Code::input_range,
                            Code::data_sorted, Code::labels_constant, Code::out_of_step}) {
      if (warning.code == code)
        return {cat("the likeliest cause is ", name_of(code), ": ", warning.message), warning.help};
    }
  }
  if (readings_.empty()) return {"there is no measurement to tell the cause from"};
  return input_cause().value_or(
      update_cause().value_or(Cause{"the measurements of the layers point to no cause"}));
}

void History::explain_divergence(Report& error, double highest_loss) const {
  if (readings_.empty() || !(highest_loss > 10 * std::max(std::abs(readings_[0].loss), 0.1)))
    return;
  const Cause cause = likeliest_cause();
  error.because +=
      fmt::format("{}the loss grew from {:.4g} to {:.4g}\n{}", error.because.empty() ? "" : "\n",
                  readings_[0].loss, highest_loss, cause.because);
  if (!cause.help.empty()) error.help = cause.help;
}

std::string History::where_the_signal_stops() const {
  constexpr double kFaint = 1e-4;
  const auto& layers = readings_.back().layers;
  const Vitals* given = input(readings_.back());
  for (const auto& [value, vitals] : layers) {
    if (given == nullptr || !vitals.gradient ||
        vitals.spread > kFaint * std::min(given->spread, 1.0))
      continue;
    return fmt::format(
        "The signal stops on its way forward, at layer {}: the spread across the batch is {:.3g} "
        "in the input and {:.3g} there",
        maker(value).spec.name, given->spread, vitals.spread);
  }
  double strongest = 0;
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    const std::optional<double> gradient = layer->second.gradient;
    if (!gradient) continue;
    strongest = std::max(strongest, *gradient);
    if (*gradient > kFaint * kFaint * strongest) continue;
    return fmt::format(
        "The gradient stops on its way back, above layer {}: its size is {:.3g} there, and up to "
        "{:.3g} nearer the loss",
        maker(layer->first).spec.name, *gradient, strongest);
  }
  const Cause cause = likeliest_cause();
  return cat("The signal passes every layer, both ways; ", cause.because,
             cause.help.empty() ? "" : "; ", cause.help);
}

}  // namespace mini::health
