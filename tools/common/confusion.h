// Which classes a net takes for which.
#pragma once

#include "core/net/net.h"
#include "core/tensor/array.h"

namespace mini {

// The last layer that holds class scores against labels: an Accuracy if there is one. Or null.
const Node* find_judge(const Net& net);

class Confusion {
 public:
  // Counts the top class of each labelled position of the judge's two bottoms.
  void add(const Node& judge, const Array& scores, const Array& labels);

  std::string by_class(const std::vector<std::string>& names) const;
  std::string matrix(const std::vector<std::string>& names) const;
  std::string csv(const std::vector<std::string>& names) const;

 private:
  int64_t count(int64_t label, int64_t answer) const;

  std::map<std::pair<int64_t, int64_t>, int64_t> counts_;  // by label and answer
};

}  // namespace mini
