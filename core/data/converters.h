// What mini_data makes datasets from.
#pragma once

#include <string>
#include <vector>

#include "core/tensor/shape.h"

namespace mini {

struct Converted {
  int64_t records = 0;
  Shape shape;
};

// The format of MNIST, gzipped or not. `labels` may be empty.
Converted convert_idx(const std::string& images, const std::string& labels, const std::string& out);

struct TextRequest {
  std::vector<std::string> files;
  std::string folder;
  int64_t context = 16;
  double test_share = 0.1;
};

struct ConvertedText {
  int64_t vocabulary = 0;
  int64_t train_records = 0;
  int64_t test_records = 0;
  double unigram_entropy = 0;  // of the test labels, in nats: the least loss without context
};

// Writes train_lmdb, test_lmdb and vocabulary.txt. A record is `context` character ids, and its
// label is the next character.
ConvertedText convert_text(const TextRequest& request);

std::string record_key(int64_t number);

}  // namespace mini
