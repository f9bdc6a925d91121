// What the first test net answered: its confusion matrix and its worst mistakes.
#pragma once

#include "core/model/scorecard.h"

namespace mini::health {

class Answers {
 public:
  struct Mistake : Confusion::Mistake {
    int64_t position = 0;  // in the dataset
  };

  void add(BatchRunner& runner, const Scorecard& scorecard);  // after each batch

  int64_t iteration = 0;
  int64_t records = 0;
  Confusion confusion;
  std::vector<Mistake> worst;  // first
};

}  // namespace mini::health
