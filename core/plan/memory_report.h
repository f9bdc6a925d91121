// Whether a job's plans fit a device, and what to change if they do not.
#pragma once

#include "core/plan/plan.h"

namespace mini {

struct PlannedNet {
  const Net* net;
  const Plan* plan;
};

// The largest arena, and the lasting buffers once each. The libraries' workspace comes on top.
int64_t memory_needed(const std::vector<PlannedNet>& nets);

// Gives an out-of-memory report the largest buffers, and a batch size that would save `excess`
// bytes.
void advise_on_memory(Report& report, const PlannedNet& planned, int64_t excess);

// Throws out-of-memory.
void require_memory(const std::vector<PlannedNet>& nets, int64_t available,
                    const std::string& device);

}  // namespace mini
