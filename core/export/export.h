// A trained net as a file for other runtimes.
#pragma once

#include <map>

#include "core/config/layer_spec.h"
#include "core/tensor/shape.h"

namespace mini {

struct ExportRequest {
  std::string model;
  std::vector<std::string> weights;
  std::string out;  // NAME.onnx, or NAME.prototxt, which gets NAME.caffemodel beside it
  NetState state;
  std::map<std::string, Shape> input_shapes;  // in place of those that the net or its data give
  std::vector<std::string> outputs;           // in place of the net's predictions
  bool raw_inputs = false;                    // the net subtracts the mean and scales by itself
  std::vector<std::string> overrides;         // as --set takes them
};

struct ExportSummary {
  std::vector<std::string> lines;  // what went in and what came out, for the file's user
  std::vector<Report> warnings;
};

ExportSummary export_net(const ExportRequest& request);

}  // namespace mini
