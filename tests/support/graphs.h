// Nets that are put together in code, or at random.
#pragma once

#include <string>
#include <vector>

#include "core/tensor/shape.h"

namespace mini {

// Each layer has the name of its one top.
class NetText {
 public:
  explicit NetText(const Shape& input);  // which is called x

  std::string add(const std::string& type, const std::vector<std::string>& bottoms,
                  const std::string& options = "");
  std::string convolve(const std::string& bottom, int64_t outputs, int kernel,
                       const std::string& more = "");
  std::string normalise(const std::string& bottom);  // BatchNorm and Scale

  std::string text;

 private:
  int layers_ = 0;
};

// About `layers` layers of the kinds that fuse, with branches, and a few of those that do not.
std::string random_graph(uint64_t seed, int layers);

}  // namespace mini
