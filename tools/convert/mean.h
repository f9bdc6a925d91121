// The mean of a dataset's records.
#pragma once

#include "core/tensor/array.h"
#include "tools/convert/planes.h"

namespace mini {

class Mean {
 public:
  void add(const Planes& record);  // throws record-invalid if its channels are not the first's

  bool has_image() const { return !sums_.empty(); }  // all records have one shape
  Array image() const;
  std::string as_option() const;  // for each channel: "mean_value: [104.01, 116.67, 122.68]"

 private:
  Shape shape_;
  std::vector<double> sums_;  // empty once sizes have differed
  std::vector<double> channel_sums_;
  int64_t records_ = 0;
  int64_t pixels_ = 0;
};

}  // namespace mini
