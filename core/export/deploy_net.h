// A net that can be edited, with its weights.
#pragma once

#include "core/data/recipe.h"
#include "core/net/net.h"

namespace mini {

// Its options are in the modern form, with nothing that only training reads.
struct DeployLayer : LayerDraft {
  LayerSpec source;               // the layer in the user's file that it stands for
  bool follows_namesake = false;  // an earlier layer of its name and type was left out

  // A new layer that stands for the same one.
  DeployLayer derive(LayerDraft draft) const { return {std::move(draft), source}; }
};

struct DeployNet {
  static DeployNet from(const Options& prototxt, const NetState& state,
                        const std::vector<std::string>& weights);

  std::string name;
  std::string file;
  Options source;
  std::shared_ptr<const Recipe> trained;  // what its weights say
  std::vector<DeployLayer> layers;
  std::vector<std::string> outputs;  // each is the last value of its name
  Recipe recipe;                     // with an input for each that takes images
  std::vector<Report> warnings;

  Options prototxt() const;  // with each layer on the line that it has in the user's file

  // Shapes, and who reads what. Its errors point into the user's file.
  Net build(const std::map<std::string, Shape>& input_shapes = {}) const;

  // The inputs, with what the caller must do to them, and the outputs.
  std::vector<std::string> describe() const;

  // `stem`, with a number after it if a blob or a layer has that name.
  std::string unused_name(const std::string& stem) const;
};

// For each node of a built DeployNet, the number of its layer.
std::vector<int> layer_numbers(const Net& net);

}  // namespace mini
