// The snapshots that share one prefix.
#pragma once

#include "core/train/state_file.h"

namespace mini {

class Snapshots {
 public:
  // `format` is the ending of the weights that are to be written.
  explicit Snapshots(std::string prefix, std::string format = kCaffemodel)
      : prefix_(std::move(prefix)), format_(std::move(format)) {}

  const std::string& prefix() const { return prefix_; }
  std::string weights(int64_t iteration) const;
  std::string state(int64_t iteration) const;
  std::string best_weights() const { return prefix_ + "_best" + format_; }
  std::vector<std::string> files(int64_t iteration) const;  // weights of either format, then state

  std::vector<int64_t> iterations() const;  // that have either file, the highest first

  // Of the run that wrote last. Adds a warning for each later one that it passes over.
  std::optional<StateFile> newest_whole(std::vector<Report>& warnings) const;

  // Removes a run's snapshots, but for the last `count`, its last healthy one, and any with a file
  // that `is_input`.
  void keep_last(int64_t count, uint64_t run,
                 const std::function<bool(const std::string&)>& is_input) const;

  // Removes the files that a killed run had not finished writing.
  void remove_leftovers() const;

 private:
  std::vector<std::string> endings() const;

  std::string prefix_;
  std::string format_;
};

}  // namespace mini
