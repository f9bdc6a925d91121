// The op "loss_in_chunks": a product and the loss of its scores, some rows at a time.
//
// It reads x and the labels as bottoms, and the padded weights and bias as parameters. Top 0 is the
// loss. The gradients that it is given buffers for are written in f32, and are still to be divided
// by scratch 0 and multiplied by the loss's own. That of the bias is top 1, with a row for each
// chunk. Scratch 1 holds a chunk of scores, and scratch 2 a second sum of the weights' gradient.
#pragma once

#include <any>
#include <cstdint>

namespace mini {

struct Chunking {
  std::any loss;  // Node::in_chunks
  int64_t classes = 0;
  bool outputs_first = true;  // among the axes of the weights
};

}  // namespace mini
