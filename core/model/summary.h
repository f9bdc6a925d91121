// Nets and their outputs as text.
#pragma once

#include "core/plan/plan.h"
#include "core/tensor/array.h"

namespace mini {

// "LeNet, train: 8 layers, 431,080 weights, 21.3 MiB"
std::string headline(const Net& net, const Plan& plan);

// A row for each layer: its type, tops and weights.
std::vector<std::string> layer_table(const Net& net);

// The headline, and the table if it is short.
void log_summary(const Net& net, const Plan& plan);

// In Caffe's form, one for each element: "loss = 2.3 (* 1 = 2.3 loss)".
std::vector<std::string> output_lines(const Net& net, const std::vector<Array>& outputs);

}  // namespace mini
