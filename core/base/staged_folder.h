// A folder that appears whole or not at all, and never in place of another.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace mini {

class StagedFolder {
 public:
  // Throws io-error if `path` exists. If `entries` are given it may, unless it holds one of them:
  // they are then moved into it in that order, so that the last one's presence vouches for all.
  explicit StagedFolder(std::string path, std::vector<std::string> entries = {});
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  const std::string& path() const { return path_; }
  const std::string& part() const { return part_; }  // where to write until it is published

  void publish();  // the files must be synced

  // Calls write(part()) and publishes. An error names the files by the paths they were to have.
  void fill(const std::function<void(const std::string&)>& write);

 private:
  void claim();
  void move_entries();

  std::string path_;
  std::vector<std::string> entries_;
  bool joins_ = false;  // `path` exists
  std::string part_;
  int lock_ = -1;
  bool published_ = false;
};

}  // namespace mini
