// How the images of a prediction are prepared.
#pragma once

#include "core/export/deploy_net.h"
#include "tools/predict/predictor.h"

namespace mini {

inline constexpr const char* kGiveArrays = "give its inputs as arrays, with --input";

// What the net and its weights say, with what the request tells in place of that.
ImageRecipe recipe_for(const DeployNet& net, const Value& input, bool has_data_layer,
                       bool has_files, const PredictionRequest& request);

// For a net that answers for each pixel: the same, but all of the image is kept.
ImageRecipe uncropped(ImageRecipe recipe);

}  // namespace mini
