// Running a net, or a job, inside the test's own process.
#pragma once

#include "core/api/seeded_net.h"

namespace mini {

Net net_from(const std::string& prototxt, Phase phase = Phase::train);
Plan plan_from(const Net& net, PlanRequest request = {});

inline const std::string kInput =
    "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 3, 8, 8] } } }\n";

// The text of the errors in a net of these layers after kInput.
std::string problems_in(const std::string& layers);

// One layer's forward on these bottoms, with its fillers for weights.
Arrays forward(const std::string& layer, const std::vector<Array>& bottoms,
               const Settings& settings, int tops = 1);

Arrays unfused_on_cpu(const std::string& net);  // in fp32

// A gradient that should be 0, such as that of a bias before BatchNorm, is only the noise of its
// terms. So each is measured against the larger of its own size and a share of the largest.
double worst_difference(const Arrays& found, const Arrays& expected, std::string* where);

// Trains solver.prototxt in the working directory.
void train(const Settings& settings, const std::string& snapshot = "",
           const std::vector<std::string>& weights = {});

// Both files of a snapshot, such as "run_iter_4", which is then removed.
std::string take_snapshot(const std::string& stem);

// The parameters of net.prototxt's train net in a weights file, one after the other.
Array weights_in(const std::string& path);

// Of the last place where `from` stands.
void replace_in(const std::string& path, const std::string& from, const std::string& to);

// A `middle` for write_net().
inline constexpr const char* kBatchNorm =
    "layer { name: 'norm' type: 'BatchNorm' bottom: 'conv' top: 'conv' }";

void load_test_plugins();

}  // namespace mini
