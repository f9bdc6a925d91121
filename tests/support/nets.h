// Running a net, or a job, inside the test's own process.
#pragma once

#include "core/train/trial.h"

namespace mini {

Net net_from(const std::string& prototxt, Phase phase = Phase::train);
Plan plan_from(const Net& net, PlanRequest request = {});

// One layer's forward on these bottoms, with its fillers for weights.
Arrays forward(const std::string& layer, const std::vector<Array>& bottoms,
               const Settings& settings, int tops = 1);

// Trains solver.prototxt in the working directory.
void train(const Settings& settings, const std::string& snapshot = "",
           const std::vector<std::string>& weights = {});

// Both files of a snapshot, such as "run_iter_4", which is then removed.
std::string take_snapshot(const std::string& stem);

void load_test_plugins();

}  // namespace mini
