// An ONNX file, read into plain structures. It keeps ONNX's schema to one file.
#pragma once

#include <map>

#include "core/import/given.h"

namespace mini {

struct OnnxAttribute {
  Integers integers;
  std::vector<double> reals;
  std::optional<std::string> text;
  std::optional<Given> tensor;
};

struct OnnxNode {
  std::string type;  // with its domain in front, unless that is ONNX's own
  std::string name;
  std::string scope;  // the module of the model that it belongs to, or else a name of its own
  std::vector<std::string> inputs, outputs;
  std::map<std::string, OnnxAttribute> attributes;
};

struct OnnxInput {
  std::string name;
  std::optional<Integers> dims;  // with -1 for the batch, and 0 for any other open size
  bool integral = false;
};

struct OnnxModel {
  static OnnxModel read(const std::string& path);

  std::string file;
  std::string name;
  int64_t opset = 0;
  std::string recipe;  // of a file that we exported
  std::vector<OnnxInput> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Given> constants;
  std::map<std::string, std::string> unusable;  // inputs and constants, and why
  std::vector<OnnxNode> nodes;
};

// ONNX's numbers for the types that a Cast may give.
enum OnnxType : uint8_t {
  kFloat = 1,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kHalf = 10,
  kDouble = 11,
  kBrainHalf = 16
};

}  // namespace mini
