// .caffemodel files.
#pragma once

#include "core/train/parameters.h"

namespace mini {

struct KeyedNet {
  const Net* net;
  std::vector<std::string> keys;
};

struct Loading {
  std::vector<std::string> loaded;
  std::vector<const Node*> unfilled;  // have parameters, and are in no file
  std::vector<std::string> changed;   // are in a file with other shapes
  std::vector<std::string> ignored;   // are in a file, and in no net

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
};

// Gives the file's checksum.
uint32_t save_weights(const std::string& path, const KeyedNet& keyed, Session& session,
                      const std::optional<BestScore>& score = {});

// Null unless the file is there, is whole and has one.
std::optional<BestScore> read_best_score(const std::string& path);

}  // namespace mini
