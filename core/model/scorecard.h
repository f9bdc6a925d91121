// The metrics that fit a net's losses, exact over all the batches of a test.
#pragma once

#include "core/engine/batch_runner.h"
#include "core/model/confusion.h"

namespace mini {

struct Metric {
  std::string name;
  double value = 0;
  bool lower_is_better = false;
};

class Scorecard {
 public:
  explicit Scorecard(const Net& net);

  void ask(PlanRequest& request) const;  // for what add() reads
  void add(BatchRunner& runner);         // the batch that it has just run
  void finish(Ranks& ranks);             // which every rank must call

  // Without those whose name an output of the net has. The names are known before any batch.
  std::vector<Metric> metrics() const;
  std::vector<std::pair<std::string, std::vector<double>>> by_class() const;
  int64_t classes() const { return std::ssize(classes_); }  // 0 in a regression

  // Of this rank's batches, if the net has a judge.
  const Node* judge() const { return judge_; }
  const Confusion& confusion() const { return confusion_; }
  const std::vector<Confusion::Mistake>& latest() const { return latest_; }

 private:
  struct Class {
    double hits = 0, answers = 0, labels = 0;
  };
  struct Column {
    double count = 0, errors = 0, squared_errors = 0;
    double mean = 0, spread = 0;  // of the targets; the second is a sum of squares
  };

  void add_odds(const Array& scores, const Array& targets, const Domain& domain);
  void add_distances(const Array& predictions, const Array& targets);
  void add_class_metrics(std::vector<Metric>& all) const;
  void add_distance_metrics(std::vector<Metric>& all) const;

  const Net* net_;
  const Node* judge_;
  const Node* odds_ = nullptr;  // a sigmoid loss, where there is no judge
  bool exclusive_ = true;       // a position has one class
  bool has_pixels_ = false;
  int prediction_ = -1;  // values
  int target_ = -1;

  Confusion confusion_;
  std::vector<Confusion::Mistake> latest_;
  std::vector<Class> classes_;
  std::vector<Column> columns_;
};

}  // namespace mini
