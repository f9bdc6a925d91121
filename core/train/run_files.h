// The files that a run writes under its prefix, and those of others that it finds there.
#pragma once

#include <chrono>

#include "core/base/descriptor.h"
#include "core/train/snapshots.h"

namespace mini {

class RunFiles {
 public:
  // `inputs` were named by the user, and are never removed. `keep` is keep_snapshots.
  RunFiles(Snapshots names, std::vector<std::string> inputs, int64_t keep);
  RunFiles(const RunFiles&) = delete;
  RunFiles& operator=(const RunFiles&) = delete;
  ~RunFiles();

  void lock();  // throws io-error if a live process has the prefix

  // Sets aside all that is not the past of this run, which starts here or goes on from `state`.
  void claim(const Progress& start, const std::string& state);

  const Snapshots& names() const { return own_; }
  bool holds(const std::string& state, int64_t iteration) const;  // that snapshot is at the prefix

  // What cannot be written now goes elsewhere, with a warning, and waits for retry().
  void save_snapshot(int64_t iteration, std::string weights, std::string state,
                     bool may_remove_older);
  void save_best(std::string weights);
  void retry();   // cheap when nothing waits
  void settle();  // throws io-error unless all is in its place

  const std::string& last_whole() const { return last_whole_; }  // the path of a state

 private:
  struct Parcel {
    std::vector<std::pair<std::string, std::string>> files;  // endings and contents
    size_t in_place = 0;                                     // how many of them
    bool may_remove_older = false;
    std::string rescued;  // the other prefix that has them
    Report failure;
  };

  bool is_input(const std::string& path) const;
  void set_aside(const std::string& path, bool leave_too);
  void announce_set_aside();
  void send(std::optional<Parcel>& parcel);
  bool deliver(std::optional<Parcel>& parcel);
  void rescue(Parcel& parcel);

  Snapshots own_;
  std::vector<std::string> inputs_;
  int64_t keep_;
  std::optional<Descriptor> lock_;
  std::optional<uint64_t> run_;
  std::string aside_;  // the folder, once there is one
  std::vector<std::string> newly_aside_;
  std::map<std::string, std::string> refuges_;  // a prefix of ours, by the folder that it is in
  std::optional<Parcel> snapshot_;
  std::optional<Parcel> best_;
  std::chrono::steady_clock::time_point next_try_;
  std::chrono::seconds pause_{1};
  std::string last_whole_;
};

}  // namespace mini
