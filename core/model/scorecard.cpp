#include "core/model/scorecard.h"

#include <algorithm>
#include <cmath>

namespace mini {
namespace {

const Node* last_loss(const Net& net, bool LayerTraits::*trait) {
  const auto found = std::find_if(net.nodes.rbegin(), net.nodes.rend(), [&](const Node& node) {
    return node.spec.traits().*trait && node.bottoms.size() == 2 &&
           node.bottoms[0].shape.count() == node.bottoms[1].shape.count();
  });
  return found == net.nodes.rend() ? nullptr : &*found;
}

bool is_learnt(const Net& net, int value) {
  std::vector<bool> learnt(net.values.size());
  for (const Node& node : net.nodes) {
    const bool any =
        !node.params.empty() ||
        std::ranges::any_of(node.bottoms, [&](const PortSpec& b) { return learnt[b.id]; });
    for (const PortSpec& top : node.tops) learnt[top.id] = any;
  }
  return learnt[value];
}

int64_t channels_of(const Shape& shape) { return shape.rank() > 1 ? shape[1] : 1; }

// Calls visit(channel, offset) for each element.
template <class Visit>
void each_element(const Shape& shape, const Visit& visit) {
  const int64_t channels = channels_of(shape);
  const int64_t inner = shape.rank() > 2 ? shape.count(2) : 1;
  for (int64_t line = 0, lines = shape.count() / inner; line < lines; ++line) {
    for (int64_t i = 0, c = line % channels; i < inner; ++i) visit(c, line * inner + i);
  }
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

template <class Sums>
void sum_over(Ranks& ranks, std::vector<Sums>& all) {
  ranks.sum(
      std::span(reinterpret_cast<double*>(all.data()), all.size() * sizeof(Sums) / sizeof(double)));
}

}  // namespace

Scorecard::Scorecard(const Net& net) : net_(&net), judge_(find_judge(net)) {
  if (judge_ == nullptr) odds_ = last_loss(net, &LayerTraits::scores_odds);
  if (const Node* loss = judge_ != nullptr ? judge_ : odds_) {
    const PortSpec& scores = loss->bottoms[0];
    const int64_t channels = channels_of(odds_ != nullptr ? scores.shape : scores.seen);
    exclusive_ = odds_ == nullptr || channels == 1;
    classes_.resize(odds_ != nullptr && exclusive_ ? 2 : channels);
    has_pixels_ = scores.shape.rank() > 3 && scores.shape.count(2) > 1;
  }
  if (const Node* loss = last_loss(net, &LayerTraits::measures_distance)) {
    prediction_ = loss->bottoms[0].id;
    target_ = loss->bottoms[1].id;
    if (is_learnt(net, target_) && !is_learnt(net, prediction_)) std::swap(prediction_, target_);
    columns_.resize(channels_of(net.values[prediction_].shape));
  }
}

void Scorecard::ask(PlanRequest& request) const {
  std::vector<int>& kept = request.kept_values;
  if (judge_ != nullptr) request.judge = judge_->number;
  if (odds_ != nullptr) kept.insert(kept.end(), {odds_->bottoms[0].id, odds_->bottoms[1].id});
  if (prediction_ >= 0) kept.insert(kept.end(), {prediction_, target_});
}

void Scorecard::add(BatchRunner& runner) {
  if (judge_ != nullptr) {
    const Operand& verdicts = runner.plan().verdicts;
    const Shape& scores = runner.net().values[judge_->bottoms[0].id].shape;
    latest_ = confusion_.add(runner.read(verdicts, verdicts.format.shape),
                             scores.rank() > 1 ? scores[0] : 1);
  }
  if (odds_ != nullptr) {
    const PortSpec& targets = odds_->bottoms[1];
    add_odds(runner.value(odds_->bottoms[0].id), runner.value(targets.id),
             targets.contracts.empty() ? Domain{} : targets.contracts[0].domain);
  }
  if (prediction_ >= 0) add_distances(runner.value(prediction_), runner.value(target_));
}

// With one channel, it is the second of two classes. A net whose shapes vary may change the count
// of its channels too, and the metrics then stay with those that it started with.
void Scorecard::add_odds(const Array& scores, const Array& targets, const Domain& domain) {
  each_element(scores.shape, [&](int64_t c, int64_t i) {
    if ((domain.ignores && targets.values[i] == domain.ignored) || c >= classes()) return;
    const auto count = [](Class& of, bool answer, bool label) {
      of = {of.hits + (answer && label ? 1 : 0), of.answers + (answer ? 1 : 0),
            of.labels + (label ? 1 : 0)};
    };
    const bool answer = scores.values[i] > 0;
    const bool label = targets.values[i] >= 0.5F;
    count(classes_[exclusive_ ? 1 : c], answer, label);
    if (exclusive_) count(classes_[0], !answer, !label);
  });
}

void Scorecard::add_distances(const Array& predictions, const Array& targets) {
  each_element(predictions.shape, [&](int64_t c, int64_t i) {
    if (c >= std::ssize(columns_)) return;
    Column& column = columns_[c];
    const double target = targets.values[i];
    const double error = predictions.values[i] - target;
    column.errors += std::abs(error);
    column.squared_errors += error * error;
    const double apart = target - column.mean;
    column.mean += apart / ++column.count;
    column.spread += apart * (target - column.mean);
  });
}

void Scorecard::finish(Ranks& ranks) {
  for (const auto& [cell, count] : confusion_.counts()) {
    const auto [label, answer] = cell;
    if (std::max(label, answer) >= classes() || answer < 0) continue;
    classes_[label].labels += static_cast<double>(count);
    classes_[answer].answers += static_cast<double>(count);
    if (label == answer) classes_[label].hits += static_cast<double>(count);
  }
  if (!classes_.empty()) sum_over(ranks, classes_);
  if (columns_.empty() || ranks.size() == 1) return;

  // Each rank's spread is first moved to the mean of all.
  std::vector<Column> all = columns_;
  for (Column& column : all) column.mean *= column.count;
  sum_over(ranks, all);
  for (size_t c = 0; c < all.size(); ++c) {
    Column& own = columns_[c];
    own.spread += own.count * std::pow(own.mean - ratio(all[c].mean, all[c].count), 2);
  }
  sum_over(ranks, columns_);
}

std::vector<std::pair<std::string, std::vector<double>>> Scorecard::by_class() const {
  std::vector<std::pair<std::string, std::vector<double>>> all = {
      {"precision", {}}, {"recall", {}}, {"f1", {}}, {"iou", {}}};
  for (const auto& [hits, answers, labels] : classes_) {
    // A class that neither occurs nor is answered has no figures, unless classes are independent.
    const double none = answers + labels == 0 && exclusive_ ? NAN : 0;
    all[0].second.push_back(none + ratio(hits, answers));
    all[1].second.push_back(none + ratio(hits, labels));
    all[2].second.push_back(none + ratio(2 * hits, answers + labels));
    all[3].second.push_back(none + ratio(hits, answers + labels - hits));
  }
  all.resize(classes_.empty() ? 0 : has_pixels_ ? 4 : 3);
  return all;
}

void Scorecard::add_class_metrics(std::vector<Metric>& all) const {
  Class total;
  for (const Class& one : classes_) total = {total.hits + one.hits, 0, total.labels + one.labels};
  if (exclusive_) all.push_back({"accuracy", ratio(total.hits, total.labels)});
  for (const auto& [name, values] : by_class()) {
    double sum = 0;
    double count = 0;
    for (const double value : values) {
      sum += std::isnan(value) ? 0 : value;
      count += std::isnan(value) ? 0 : 1;
    }
    all.push_back({name == "iou" ? "mean_iou" : name, ratio(sum, count)});
  }
}

// Each is the mean of the columns' own, as in scikit-learn.
void Scorecard::add_distance_metrics(std::vector<Metric>& all) const {
  std::array<Metric, 3> means = {{{"mae", 0, true}, {"rmse", 0, true}, {"r2"}}};
  for (const Column& c : columns_) {
    means[0].value += ratio(c.errors, c.count);
    means[1].value += std::sqrt(ratio(c.squared_errors, c.count));
    means[2].value += c.spread > 0            ? 1 - c.squared_errors / c.spread
                      : c.squared_errors == 0 ? 1
                                              : 0;
  }
  for (Metric& mean : means) mean.value /= static_cast<double>(columns_.size());
  all.insert(all.end(), means.begin(), means.end());
}

std::vector<Metric> Scorecard::metrics() const {
  std::vector<Metric> all;
  if (!classes_.empty()) add_class_metrics(all);
  if (!columns_.empty()) add_distance_metrics(all);
  for (const int id : net_->outputs)
    std::erase_if(all, [&](const Metric& metric) { return metric.name == net_->values[id].name; });
  return all;
}

}  // namespace mini
