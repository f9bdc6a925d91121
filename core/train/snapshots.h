// The snapshots that share one prefix.
#pragma once

#include "core/train/state_file.h"

namespace mini {

class Snapshots {
 public:
  explicit Snapshots(std::string prefix) : prefix_(std::move(prefix)) {}

  std::string weights(int64_t iteration) const;
  std::string state(int64_t iteration) const;
  std::string best_weights() const { return prefix_ + "_best.caffemodel"; }

  // Adds a warning for each later one that is damaged.
  std::optional<StateFile> newest_whole(std::vector<std::string>& warnings) const;

  // Of those up to `iteration`, removes all but the last `count`.
  void keep_last(int64_t count, int64_t iteration) const;

  // Removes the files that a killed run had not finished writing.
  void remove_leftovers() const;

 private:
  std::vector<std::string> endings() const;
  std::vector<int64_t> iterations() const;

  std::string prefix_;
};

}  // namespace mini
