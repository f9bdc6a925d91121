// The tuner's choices on disk. It only saves time: a file that is missing, damaged or read-only
// means tuning again.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace mini::cuda {

std::string cache_folder();  // empty if there is none

class TuningCache {
 public:
  struct Entry {
    bool fused = false;
    int number = 0;    // in the library's list
    std::string name;  // which proves that the list is the same
  };

  // `machine` names the card and the libraries' versions.
  explicit TuningCache(const std::string& machine);

  std::optional<Entry> find(const std::string& key) const;
  void store(const std::string& key, const Entry& entry) const;

 private:
  std::string path_;
  std::map<std::string, Entry> entries_;
};

}  // namespace mini::cuda
