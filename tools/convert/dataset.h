// From examples of any origin to a dataset's folder: the split, the order, the keys and the mean.
#pragma once

#include <functional>

#include "core/formats/classes.h"
#include "tools/convert/converters.h"
#include "tools/convert/planes.h"

namespace mini {

struct Example {
  Planes record;
  std::optional<Planes> labels;  // a mask or a vector, for a second LMDB
};

struct Examples {
  std::string source;
  int64_t size = 0;
  int64_t held_out = 0;  // the last ones, if the source has its own validation set
  std::string val_source;
  std::function<std::string(int64_t)> name;
  std::function<float(int64_t)> label;   // if they have classes
  std::function<Example(int64_t)> read;  // called from several threads
  std::vector<std::string> classes;      // by default the labels' numbers
  bool masks = false;                    // the labels are class numbers, one for each pixel
  Provenance provenance;
  Summary notes;
};

// The folder appears whole or not at all.
Summary write_dataset(const Examples& examples, const Destination& to);

// Keys sort by `number`, and end in as much of the name as LMDB allows.
std::string record_key(int64_t number, std::string_view name = "");

bool is_class_number(double label);  // a whole number that a record and a float can hold

}  // namespace mini
