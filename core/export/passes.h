// From a net as it was trained to a file, in the order in which they run.
#pragma once

#include "core/export/deploy_net.h"

namespace mini {

// Turns each loss into what it judged, and drops every layer that the outputs do not need. With no
// `outputs` they are those predictions and the net's other outputs.
void keep_predictions(DeployNet& net, const std::vector<std::string>& outputs);

// Puts an Input layer in each data layer's place, and notes what the caller must now do.
void replace_data_layers(DeployNet& net, const std::map<std::string, Shape>& shapes, bool raw);

// Throws weights-mismatch if leaving a layer out would give its weights to another of its name.
void require_own_turns(const DeployNet& net);

// Gives each layer its own copy of its weights. Throws weights-mismatch if one has none.
void attach_weights(DeployNet& net, const std::vector<std::string>& files);

// Lets each layer put Caffe's own in its place: see Layer::as_caffe_layers().
void use_caffe_layers(DeployNet& net);

// Merges each affine layer into the one before it, if that can absorb it. Returns how many layers
// went.
int fold_affine_layers(DeployNet& net);

void write_caffe(DeployNet& net, const std::string& prototxt, const std::string& caffemodel);

// Throws one Error that names every layer with no ONNX form.
void write_onnx(DeployNet& net, const std::string& path);

}  // namespace mini
