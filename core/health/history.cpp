#include "core/health/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/base/text.h"
#include "core/health/columns.h"

namespace mini::health {
namespace {

constexpr int64_t kEarly = 8;  // iterations

// A deep net may honestly stay level for some thousand iterations.
int64_t iteration_of_verdict(const Job& job) {
  const int64_t length = job.max_iter > 0 ? job.max_iter : INT32_MAX;
  return std::max(std::clamp<int64_t>(length / 2, 200, 10000), 2 * job.rule.schedule.warmup);
}

}  // namespace

History::History(const Job& job) : job_(job), verdict_at_(iteration_of_verdict(job)) {
  const std::vector<Column> inputs = inputs_of(job.train());
  const std::vector<int> given = job.train().inputs();
  input_ = !inputs.empty() ? inputs[0].data->tops[inputs[0].top].id : given.empty() ? -1 : given[0];
}

bool History::is_due(int64_t iteration) const {
  const auto done = static_cast<uint64_t>(iteration - job_.start);
  const uint64_t longest =
      std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(job_.max_iter / 64, 1024)));
  return done % longest == 0 || (done >= kEarly && std::has_single_bit(done)) ||
         iteration == verdict_at_ || iteration + 1 == job_.max_iter;
}

void History::note(const std::vector<Report>& warnings) {
  given_.insert(given_.end(), warnings.begin(), warnings.end());
}

bool History::has_given(Code code) const {
  return std::ranges::count(given_, code, &Report::code) > 0;
}

// Random numbers in place of data teach nothing, and are meant to.
std::vector<Report> History::add(Reading reading) {
  constexpr size_t kMostReadings = 256;
  if (readings_.size() == kMostReadings) readings_.erase(readings_.begin() + kMostReadings / 2);
  readings_.push_back(std::move(reading));
  std::vector<Report> fresh;
  if (input_ < 0) return fresh;
  for (const auto check :
       {&History::check_saturation, &History::check_life, &History::check_progress}) {
    std::optional<Report> warning = (this->*check)();
    if (!warning || has_given(warning->code)) continue;
    warning->iteration = readings_.back().iteration;
    warning->phase = "train";
    given_.push_back(fresh.emplace_back(*warning));
  }
  return fresh;
}

const Node& History::maker(int value) const {
  const Net& net = job_.train();
  const auto& layers = readings_.back().layers;
  return net.nodes[layers.contains(value) ? layers.at(value).node : net.values[value].producer];
}

const Vitals* History::input(const Reading& reading) const {
  const auto found = reading.layers.find(input_);
  return found == reading.layers.end() ? nullptr : &found->second;
}

double History::peak_spread(int value) const {
  double peak = 0;
  for (const Reading& reading : readings_) {
    if (reading.layers.contains(value)) peak = std::max(peak, reading.layers.at(value).spread);
  }
  return peak;
}

// Weights that were all trained before need not improve.
std::optional<double> History::early_loss() const {
  const auto early = std::ranges::find(readings_, kEarly, &Reading::iteration);
  const Net& net = job_.train();
  bool fresh = false;
  for (size_t id = 0; id < net.params.size(); ++id)
    fresh |= net.params[id].has_gradient && net.params[id].format.shape.rank() > 1 &&
             !job_.trained.contains(job_.nets[0].keys[id]);
  return fresh && early != readings_.end() ? std::optional(early->loss) : std::nullopt;
}

std::optional<Report> History::check_saturation() const {
  const std::optional<Cause> cause = readings_.size() == 1 ? input_cause() : std::nullopt;
  if (!cause) return std::nullopt;
  for (const auto& [value, vitals] : readings_[0].layers) {
    const auto& bounds = maker(value).tops[0].bounds;
    if (!bounds) continue;
    if (!is_finite((*bounds)[1]) || vitals.saturated < 0.8 || !vitals.gradient) break;
    return blamed({.code = Code::input_range,
                   .message = fmt::format(
                       "the inputs are so large that {:.0f}% of the outputs of {} are saturated",
                       100 * vitals.saturated, maker(value).spec.name),
                   .help = cause->help,
                   .because = cause->because},
                  maker(input_));
  }
  return std::nullopt;
}

// A layer that starts at zero, or learns slowly, is not dead: it must have been alive, or be a
// rectifier that gives only zeros. Short of that, the scores may have faded.
std::optional<int> History::dead_layer(const Reading& reading) const {
  constexpr int64_t kSettled = 128;
  if (const Vitals* given = input(reading); given != nullptr && given->spread == 0)
    return std::nullopt;
  for (const auto& [value, vitals] : reading.layers) {
    const bool rectified = vitals.size == 0 && maker(value).tops[0].bounds;
    if (vitals.gradient && vitals.spread == 0 && (rectified || peak_spread(value) > 0))
      return value;
  }
  const Net& net = job_.train();
  const auto has_faded = [&](int value, double share) {
    return reading.layers.contains(value) &&
           reading.layers.at(value).spread < share * peak_spread(value);
  };
  const bool faded = std::ranges::any_of(net.nodes, [&](const Node& node) {
    if (!node.is_loss || !node.spec.traits().scores_classes ||
        net.values[node.tops[0].id].loss_weight == 0)
      return false;
    const int scores = net.behind_aliases(node.bottoms[0].id);
    return has_faded(scores, 0.01) && reading.layers.at(scores).spread < 0.02;
  });
  if (!faded || reading.iteration - job_.start < kSettled) return std::nullopt;
  for (const auto& [value, vitals] : reading.layers) {
    if (vitals.gradient && has_faded(value, 0.05)) return value;
  }
  return std::nullopt;
}

std::optional<Report> History::check_life() const {
  if (readings_.size() < 3 || !dead_layer(readings_[readings_.size() - 2])) return std::nullopt;
  const std::optional<int> value = dead_layer(readings_.back());
  if (!value) return std::nullopt;
  const Vitals& now = readings_.back().layers.at(*value);
  const double peak = peak_spread(*value);
  Cause cause = likeliest_cause();
  if (cause.help.empty())
    cause.help = peak > 0 ? "lower base_lr, or warm it up with warmup_iter"
                          : "check the fillers of the layer before: its outputs are all below zero";
  return blamed({.code = Code::dead_layer,
                 .message = fmt::format(
                     "the output is {} for every input: its spread is {:.3g}, and was up to {:.3g}",
                     now.size == 0 ? "zero" : "the same", now.spread, peak),
                 .help = cause.help,
                 .because = cause.because,
                 .blob = job_.train().values[*value].name},
                maker(*value));
}

std::optional<Report> History::check_progress() const {
  const std::optional<double> early = early_loss();
  if (readings_.back().iteration != verdict_at_ || !early) return std::nullopt;
  for (const Reading& reading : readings_) {
    if (reading.iteration > 8 * kEarly && *early - reading.loss >= 0.02 * std::abs(*early))
      return std::nullopt;
  }
  const Cause cause = likeliest_cause();
  const Report report{
      .code = cause.lies_in_the_input ? Code::input_range : Code::no_progress,
      .message =
          fmt::format("the loss has not fallen in {} iterations: it was {:.4g}, and is {:.4g}",
                      verdict_at_, *early, readings_.back().loss),
      .help =
          cause.help.empty() ? "try mini_check --overfit, and mini_check --find-rate" : cause.help,
      .because = cause.because};
  return cause.lies_in_the_input ? blamed(report, maker(input_)) : report;
}

// Classes that are each taken for another, which is itself taken for a third, or for the first.
std::optional<Report> History::check_answers(const Confusion& confusion, const Node& judge,
                                             double loss) const {
  constexpr int64_t kLeastRecords = 4;
  const std::optional<double> early = early_loss();
  if (!early || loss > *early / 2 || has_given(Code::test_mismatch)) return std::nullopt;
  std::map<int64_t, int64_t> totals;
  for (const auto& [cell, count] : confusion.counts()) totals[cell.first] += count;
  std::map<int64_t, int64_t> taken_for;
  std::set<int64_t> answers;
  std::vector<std::string> pairs;
  for (const auto& [cell, count] : confusion.counts()) {
    const auto [label, answer] = cell;
    if (label == answer || totals[label] < kLeastRecords || count * 10 < totals[label] * 6)
      continue;
    taken_for[label] = answer;
    answers.insert(answer);
    pairs.push_back(cat(label, " as ", answer));
  }
  if (answers.size() < std::max<size_t>(2, totals.size() / 20) ||
      4 * answers.size() < 3 * taken_for.size() ||
      std::ranges::none_of(answers, [&](int64_t answer) { return taken_for.contains(answer); }))
    return std::nullopt;
  return blamed(
      {.code = Code::test_mismatch,
       .message = "the test set seems to number its classes otherwise than the training set",
       .help =
           "make both sets in one run of mini_data, with --val, or give both the same --classes",
       .because = fmt::format(
           "the training loss is down from {:.3g} to {:.3g}, and the net answers most of class {}",
           *early, loss, abridged(pairs)),
       .phase = "test"},
      judge);
}

}  // namespace mini::health
