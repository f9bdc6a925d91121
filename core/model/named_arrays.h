// A net's blobs, gradients and parameters, by the names that programs use: BLOB, LAYER.PARAMETER,
// and either with ".diff" after it. A parameter goes by its name or by its number.
#pragma once

#include "core/engine/batch_runner.h"
#include "core/model/weights_file.h"

namespace mini {

// Has the plan keep these for the host; * stands for any text. Throws unknown-blob.
void request_kept(const Net& net, const std::vector<std::string>& names, PlanRequest& request);

class NamedArrays {
 public:
  NamedArrays(KeyedNet keyed, DeviceState& device_state, bool backward);

  // After a pass: takes what Settings::keep names, before another plan reuses its memory.
  void collect(BatchRunner& runner);

  std::vector<std::string> parameters() const;
  Array read(const std::string& name) const;
  void write(const std::string& parameter, const Array& array);
  ArrayView view(const std::string& parameter) const;

 private:
  KeyedNet keyed_;
  DeviceState& device_state_;
  std::vector<std::string> keep_;
  Arrays kept_;
};

}  // namespace mini
