// What is known of a layer from its type alone, before it has shapes. Export needs this for a net
// whose labels may have no shapes at all.
#pragma once

#include "core/config/options.h"

namespace mini {

struct LayerTraits {
  // A deploy net leaves these out. A type whose name ends in "Loss" is a loss without saying so.
  bool is_loss = false;
  bool training_only = false;

  // Bottom 0 has a score for each class along an axis, and bottom 1 the labels.
  bool scores_classes = false;
  bool takes_soft_labels = false;  // under loss_param.soft_labels

  // Each element of bottom 0 is the logit of its own target, in bottom 1.
  bool scores_odds = false;

  // In place of a loss, a deploy net has the layer that the loss applies to its scores, if there is
  // one. The function gives that layer its options.
  std::string deploys_as;
  void (*deploy_options)(const Options& loss, Options& layer) = nullptr;

  int predictions = 1;             // how many of a loss's bottoms the net predicts
  bool measures_distance = false;  // between quantities, of which either may be the target

  bool gives_probabilities = false;  // of the classes that its bottom scores
  bool picks_classes = false;        // the best of those that its bottom scores
  bool gives_boxes = false;          // in rows, as DetectionOutput does
  bool blends_samples = false;       // of bottom 0, and their labels in bottom 1 with them
  bool discards = false;             // nothing comes of what it reads

  // Of layers with no bottoms. `dataset_block` has the options that name a dataset as `source`.
  std::string dataset_block;
  bool reads_images = false;
  int channels = 0;     // of the images, where the type fixes that
  bool learnt = false;  // its top is a parameter, and no input of the net
  bool (*is_constant)(const Options& layer) = nullptr;  // for one that makes its own values
};

}  // namespace mini
