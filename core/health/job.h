// What the checks of a run's health are told, and their two sources before iteration 0.
#pragma once

#include "core/model/evaluation.h"
#include "core/model/parameters.h"
#include "core/model/weights_file.h"

namespace mini::health {

struct Job {
  std::vector<KeyedNet> nets;  // the train net, then the test nets
  std::vector<TestSize> tests;
  Options solver;
  UpdateRule rule;
  int64_t start = 0;  // the first iteration
  int64_t max_iter = 0;
  int64_t ranks = 1;
  std::set<std::string> trained;  // the keys of weights that a file gave, unless it gave zeros

  const Net& train() const { return *nets[0].net; }
};

std::vector<Report> check_nets(const Job& job);
// From a sample that takes at most two seconds to read, or with `exact` from every record.
std::vector<Report> check_data(const Job& job, bool exact);

inline Report blamed(Report report, const Node& node) {
  node.spec.blame(report);
  return report;
}

}  // namespace mini::health
