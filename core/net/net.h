// A net for one phase: layers, shapes, contracts and source lines. It has no memory and no device.
#pragma once

#include <map>

#include "core/base/problems.h"
#include "core/net/node.h"

namespace mini {

// What one top holds. An in-place top is a new value with the name of its bottom.
struct Value {
  std::string name;
  Shape shape;
  AxisOrigins origins;
  int producer = -1;
  int readers = 0;
  float loss_weight = 0;
};

// A blob of weights. Layers that share it by name have the same one.
struct Param {
  int node = -1;  // its first owner
  int index = 0;
  Format format;
  Filler filler;
  std::optional<float> lr_mult;
  std::optional<float> decay_mult;

  bool has_gradient = true;
  bool frozen = false;

  bool learns() const { return has_gradient && !frozen && lr_mult.value_or(1) != 0; }
};

struct NetRequest {
  NetState state;
  uint64_t seed = 0;
  std::map<std::string, Shape> input_shapes;  // in place of those that Input layers give
  std::shared_ptr<const Recipe> trained;      // see LayerSpec
  std::vector<std::string> frozen;            // patterns of the layers that are to stay as they are
  std::map<std::string, std::shared_ptr<const Source>>
      sources;             // that these data layers read instead
  int64_t cache_size = 0;  // tokens that its layers remember, so that a batch can continue a text
};

using Shapes = std::map<int, Shape>;  // by value

struct Net {
  // Throws one Error that holds every problem it could find.
  static Net build(const Options& prototxt, const NetRequest& request);

  std::string name;
  Phase phase = Phase::test;
  bool force_backward = false;
  std::vector<Node> nodes;
  std::vector<Value> values;
  std::vector<Param> params;
  std::vector<int> outputs;          // the values that nothing reads, by name
  std::map<std::string, int> blobs;  // the last value of each name
  std::vector<Report> warnings;
  std::vector<std::pair<int, int>> paired;  // data layers that give inputs, and their labels

  // The same net on the same sources, with other shapes for tops of its Input and data layers.
  std::function<Net(const Net& self, const Shapes& shapes)> reshape;

  bool varies() const;  // some of its records may bring shapes of their own
  int value_named(const std::string& blob) const;  // throws unknown-blob
  std::vector<int> inputs() const;                 // that a caller fills
  std::vector<std::string> input_names() const;

  int behind_aliases(int value) const;  // the value that holds its elements

  // The data or Input layer whose rows are surely those of this value, or null.
  const Node* origin_of(int value) const;
  const Node* source_of(int value) const;  // the same, if it reads a dataset
};

// Throws config-invalid if the net has an Input layer, for a caller who would not fill it.
void require_no_inputs(const Net& net, const std::string& help);

}  // namespace mini
