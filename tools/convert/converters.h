// What mini_data does. docs/data.md describes each verb.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/data/decoding.h"
#include "core/tensor/shape.h"

namespace mini {

using Summary = std::vector<std::string>;  // lines for the user

// A folder with train_lmdb, val_lmdb, classes.txt and mean.binaryproto.
struct Destination {
  std::string folder;
  std::optional<double> val_share;  // a tenth, unless the source has a validation set
  uint64_t seed = 0;
  bool keep_order = false;
  bool skip_bad = false;
};

// Each converter reads the fields that concern it.
struct DataOrigin {
  std::string path;
  std::string val;      // a second source like `path`
  std::string labels;   // a folder of masks, or an array
  std::string classes;  // a file of names
  std::string root;     // of a table's paths
  std::vector<std::string> columns;
  std::string mask_suffix;
  std::string layout;      // "nchw", "nhwc", or empty to tell from the shape
  std::string labels_are;  // "classes", "targets", or empty to tell from the values
  bool bgr = false;        // reverse the channels of an array or of CIFAR
  bool coarse = false;
  Decoding decoding;
};

Summary convert_folders(const DataOrigin& from, const Destination& to);
Summary convert_list(const DataOrigin& from, const Destination& to);
Summary convert_csv(const DataOrigin& from, const Destination& to);
Summary convert_pairs(const DataOrigin& from, const Destination& to);
Summary convert_npy(const DataOrigin& from, const Destination& to);
Summary convert_cifar(const DataOrigin& from, const Destination& to);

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
  std::string tokenizer;  // a file, or "bytes"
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

// Writes train.tokens and test.tokens, with what tells their places in the texts.
Summary tokenize_texts(const TextRequest& request);

// With a `file`, it also writes the mean image there.
Summary compute_mean(const std::string& dataset, const std::string& file);

}  // namespace mini
