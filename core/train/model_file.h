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
  std::vector<std::string> ignored;   // are in a file, and in no net

  std::vector<std::string> describe() const;

  // Throws weights-mismatch if a layer is left at its fillers.
  void require_complete(const std::string& help) const;
};

// Matches layers by name; a later file overrides an earlier one.
Loading load_weights(const std::vector<std::string>& files, const std::vector<KeyedNet>& nets,
                     Parameters& parameters);

void save_weights(const std::string& path, const KeyedNet& keyed, Session& session);

}  // namespace mini
