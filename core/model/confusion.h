// Which classes a net takes for which.
#pragma once

#include "core/net/net.h"
#include "core/tensor/array.h"

namespace mini {

// The last layer that holds class scores against labels: an Accuracy if there is one. Or null.
const Node* find_judge(const Net& net);

class Confusion {
 public:
  // How wrong the answer to one record of a batch was.
  struct Mistake {
    float margin = 0;  // the mean, over its positions, of the best score less the label's
    int64_t wrong = 0;
    int64_t positions = 0;
    int64_t label = 0;  // these two at its last wrong position
    int64_t answer = 0;
  };
  using Counts = std::map<std::pair<int64_t, int64_t>, int64_t>;  // by label and answer

  // Takes a batch's Plan::verdicts.
  std::vector<Mistake> add(const Array& verdicts, int64_t records);
  const Counts& counts() const { return counts_; }
  int64_t count(int64_t label, int64_t answer) const;

  std::string by_class(const std::vector<std::string>& names) const;
  std::string matrix(const std::vector<std::string>& names) const;
  std::string csv(const std::vector<std::string>& names) const;

 private:
  Counts counts_;
};

}  // namespace mini
