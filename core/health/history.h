// The readings of a run, and what they show.
#pragma once

#include "core/health/job.h"
#include "core/health/probe.h"
#include "core/model/confusion.h"

namespace mini::health {

class History {
 public:
  explicit History(const Job& job);

  bool is_due(int64_t iteration) const;
  void note(const std::vector<Report>& warnings);  // which may explain what comes later
  std::vector<Report> add(Reading reading);        // gives the new warnings
  std::optional<Report> check_answers(const Confusion& confusion, const Node& judge,
                                      double loss) const;

  void explain_divergence(Report& error, double highest_loss) const;
  std::string where_the_signal_stops() const;  // or else the likeliest cause of a loss that stays

  const std::vector<Reading>& readings() const { return readings_; }

 private:
  struct Cause {
    std::string because;
    std::string help;
    bool lies_in_the_input = false;
  };

  const Node& maker(int value) const;
  const Vitals* input(const Reading& reading) const;
  double peak_spread(int value) const;
  std::optional<double> early_loss() const;
  bool has_given(Code code) const;
  std::optional<int> dead_layer(const Reading& reading) const;
  std::optional<Report> check_saturation() const;
  std::optional<Report> check_life() const;
  std::optional<Report> check_progress() const;
  std::optional<Cause> input_cause() const;
  std::optional<Cause> update_cause() const;
  Cause likeliest_cause() const;

  const Job& job_;
  int input_ = -1;  // the value that the first weights are applied to
  int64_t verdict_at_;
  std::vector<Reading> readings_;
  std::vector<Report> given_;
};

}  // namespace mini::health
