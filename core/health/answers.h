// What the first test net answered: its confusion matrix and its worst mistakes.
#pragma once

#include "core/engine/batch_runner.h"
#include "core/model/confusion.h"

namespace mini::health {

class Answers {
 public:
  struct Mistake : Confusion::Mistake {
    int64_t position = 0;  // in the dataset
  };

  // After each batch of a plan that keeps the judge's bottoms. The counting is bounded.
  void add(BatchRunner& runner, const Node& judge);

  int64_t iteration = 0;
  int64_t records = 0;
  Confusion confusion;
  std::vector<Mistake> worst;  // first

 private:
  int64_t scores_ = 0;
};

}  // namespace mini::health
