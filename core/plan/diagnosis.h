// From a step and an offset to a layer, an element and a record.
#pragma once

#include "core/base/fault.h"
#include "core/plan/plan.h"

namespace mini {

class Diagnosis {
 public:
  Diagnosis(const Net& net, const Plan& plan) : net_(net), plan_(plan) {}

  void blame(Report& report, int step) const;

  // Names a buffer's element, by its position in Caffe's order, and the record behind it.
  void point_at(Report& report, int buffer, int64_t position, int64_t batch) const;

  // A NaN or an infinity that `step` wrote, or found in what the caller supplied.
  Report non_finite(int step, int buffer, int64_t position, float value, int64_t batch) const;

  // The earlier of a record's two faults.
  Report explain(const FaultRecord& record, int64_t batch) const;

  // The gradients were finite, and what the update would make of them is not.
  bool blames_gradient(const FaultRecord& record) const;
  bool blames_update(const BadValue& bad) const;

  // The buffer, and the position in it, of a bad value.
  std::pair<int, int64_t> locate(const BadValue& bad) const;

 private:
  Report explain(const Miss& miss) const;
  Report explain_update(const BadValue& bad) const;
  void blame_owner(Report& report, const Content& content) const;

  const Net& net_;
  const Plan& plan_;
};

}  // namespace mini
