// .caffemodel and .safetensors files.
#pragma once

#include "core/data/recipe.h"
#include "core/model/parameters.h"

namespace mini {

inline constexpr const char* kCaffemodel = ".caffemodel";
inline constexpr const char* kSafetensors = ".safetensors";

struct KeyedNet {
  const Net* net;
  std::vector<std::string> keys;
};

struct Loading {
  std::vector<std::string> loaded;
  std::vector<const Node*> unfilled;  // have parameters, and are in no file
  std::vector<std::string> changed;   // are in a file with other shapes
  std::vector<std::string> ignored;   // are in a file, and in no net
  std::vector<LayerName> stored;      // all that have weights in a file, in its order

  std::vector<std::string> describe() const;

  // Throws weights-mismatch if a layer is left at its fillers.
  void require_complete(const std::string& help) const;
};

// Matches layers by name; a later file overrides an earlier one. A layer that does not fit is an
// error, or with `reinit_changed` keeps its fillers.
Loading load_weights(const std::vector<std::string>& files, const std::vector<KeyedNet>& nets,
                     Parameters& parameters, bool reinit_changed = false);

struct BestScore {
  std::string output;
  float value = 0;
  int64_t iteration = 0;
  std::optional<uint64_t> run;
};

// What a weights file holds besides Caffe's fields.
struct WeightsNotes {
  std::string recipe;  // as Recipe::json() gives it
  std::optional<BestScore> best;
  bool exported = false;

  static WeightsNotes read(const std::string& path);  // quick, and empty if there are none
  std::string sealed_onto(std::string weights) const;
  std::map<std::string, std::string> metadata() const;  // for safetensors
};

// That of the last file that has one, as its weights override the others'. Else an empty one.
std::shared_ptr<const Recipe> read_recipe(const std::vector<std::string>& files);

// The ending of `path` chooses the format.
std::string weights_file_bytes(const std::string& path, const KeyedNet& keyed,
                               DeviceState& device_state, const WeightsNotes& notes);

}  // namespace mini
