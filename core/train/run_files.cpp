#include "core/train/run_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/formats/safetensors.h"
#include "core/monitor/metrics.h"
#include "core/monitor/run_facts.h"

namespace mini {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kLock = ".minitrain-lock";

bool exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

bool is_open_as(const std::string& path, int file) {
  return is_same_file(path, cat("/proc/self/fd/", file));
}

bool is_undamaged(const std::string& weights) {
  const Seal seal = seal_of_file(weights, "weights file");
  return seal == Seal::whole ||
         (seal == Seal::absent && WeightsNotes::read(weights).recipe.empty());
}

}  // namespace

RunFiles::RunFiles(Snapshots names, std::vector<std::string> inputs, int64_t keep)
    : own_(std::move(names)), inputs_(std::move(inputs)), keep_(keep) {}

RunFiles::~RunFiles() {
  if (lock_ && is_open_as(own_.prefix() + kLock, *lock_)) unlink((own_.prefix() + kLock).c_str());
}

// A lock of fcntl's dies with its process, and holds between the hosts of a network file system.
void RunFiles::lock() {
  const std::string path = own_.prefix() + kLock;
  require_writable(path);
  while (!lock_ ||
         (*lock_ >= 0 && !is_open_as(path, *lock_))) {  // its last holder may just have removed it
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(lock_.emplace(path, O_RDWR | O_CREAT), F_SETLK, &whole) == 0 ||
        (errno != EAGAIN && errno != EACCES))
      continue;
    lock_.reset();
    throw Error({.code = Code::io_error,
                 .message = cat("another run is writing to the prefix ", own_.prefix(),
                                ", and has locked it"),
                 .help = "wait for it or stop it, or give this run another snapshot_prefix",
                 .where = {path}});
  }
}

bool RunFiles::holds(const std::string& state, int64_t iteration) const {
  return is_same_file(state, own_.state(iteration));
}

bool RunFiles::is_input(const std::string& path) const {
  return std::ranges::any_of(inputs_,
                             [&](const std::string& input) { return is_same_file(input, path); });
}

void RunFiles::claim(const Progress& start, const std::string& state) {
  lock();
  own_.remove_leftovers();
  const bool goes_on = holds(state, start.iteration);
  const auto is_ours = [&](std::optional<uint64_t> run) {
    return goes_on && (!run || run == start.run);
  };
  for (const int64_t iteration : own_.iterations()) {
    if (iteration <= start.iteration && is_ours(StateFile::glance(own_.state(iteration)).run))
      continue;
    const std::vector<std::string> files = own_.files(iteration);
    for (auto path = files.rbegin(); path != files.rend(); ++path)
      set_aside(*path, is_input(*path));
  }

  // A later best of the same run stays the one to beat.
  for (const char* format : {kCaffemodel, kSafetensors}) {
    const std::string best = Snapshots(own_.prefix(), format).best_weights();
    const std::optional<BestScore> score = WeightsNotes::read(best).best;
    const bool counts = score && is_ours(score->run) && is_undamaged(best);
    if (!counts || score->iteration > start.iteration) set_aside(best, counts || is_input(best));
    if (!is_input(best)) release_input(best);
  }

  const auto [table, chart, events] = Metrics::files(own_.prefix());
  const uintmax_t kept = goes_on ? Metrics::bytes_before(table, start.iteration) : 0;
  std::error_code absent;
  const uintmax_t size = exists(table) ? fs::file_size(table, absent) : 0;
  if (kept != size || size == 0) {
    set_aside(table, kept > 0);
    set_aside(chart, kept > 0);
    if (kept > 0) fs::resize_file(table, kept, absent);
  }
  if (!goes_on || kept != size) set_aside(RunFacts::report_file(own_.prefix()), goes_on);
  if (!goes_on) set_aside(events, false);  // TensorBoard itself hides what a resume supersedes
  announce_set_aside();
  run_ = start.run;
  last_whole_ = state;
}

void RunFiles::set_aside(const std::string& path, bool leave_too) {
  if (!exists(path)) return;
  std::error_code error;
  if (aside_.empty()) aside_ = name_for_earlier(own_.prefix());
  fs::create_directory(aside_, error);
  const std::string name = newly_aside_.emplace_back(fs::path(path).filename());
  if (!leave_too) return move_file(path, fs::path(aside_) / name);
  if (fs::copy_file(path, fs::path(aside_) / name, error)) return;
  throw Error({.code = Code::io_error,
               .message = cat("cannot copy ", path, " into ", aside_, ": ", error.message()),
               .help = "free some space, or give this run another snapshot_prefix",
               .where = {path}});
}

void RunFiles::announce_set_aside() {
  if (!newly_aside_.empty())
    log_warning({Code::files_moved, cat("Earlier files of this prefix are set aside in ", aside_,
                                        ": ", abridged(std::exchange(newly_aside_, {})))});
}

void RunFiles::save_snapshot(int64_t iteration, std::string weights, std::string state,
                             bool may_remove_older) {
  const size_t stem = own_.prefix().size();
  snapshot_ = Parcel{.may_remove_older = may_remove_older};
  snapshot_->files.emplace_back(own_.weights(iteration).substr(stem), std::move(weights));
  snapshot_->files.emplace_back(own_.state(iteration).substr(stem), std::move(state));
  send(snapshot_);
}

void RunFiles::save_best(std::string weights) {
  best_.emplace(Parcel{}).files.emplace_back(own_.best_weights().substr(own_.prefix().size()),
                                             std::move(weights));
  send(best_);
}

void RunFiles::send(std::optional<Parcel>& parcel) {
  if (deliver(parcel)) return;
  rescue(*parcel);
  log_warning({Code::save_failed, cat(parcel->failure.message, "; it will be tried again, and ",
                                      parcel->rescued.empty() ? "no other folder takes it either"
                                                              : "is for now " + parcel->rescued +
                                                                    parcel->files.back().first)});
  next_try_ = std::chrono::steady_clock::now() + (pause_ = 1s);
}

bool RunFiles::deliver(std::optional<Parcel>& parcel) {
  if (!parcel) return true;
  const bool is_snapshot = &parcel == &snapshot_;
  try {
    for (size_t& done = parcel->in_place; done < parcel->files.size(); ++done) {
      const std::string path = own_.prefix() + parcel->files[done].first;
      if (is_snapshot) {
        log_info(cat("Snapshotting ", done > 0 ? "solver state " : "",
                     path.ends_with(".safetensors") ? "to " : "to binary proto file ", path));
      }
      if (is_snapshot || is_input(path)) {
        std::erase_if(inputs_, [&](const std::string& input) { return is_same_file(input, path); });
        set_aside(path, false);
        announce_set_aside();
      }
      write_file(path, parcel->files[done].second);
    }
  } catch (const Error& error) {
    parcel->failure = error;
    return false;
  }
  std::error_code ignored;
  if (!parcel->rescued.empty()) {
    for (const auto& file : parcel->files) fs::remove(parcel->rescued + file.first, ignored);
    fs::remove(fs::path(parcel->rescued).parent_path(), ignored);  // if that leaves it empty
  }
  if (is_snapshot) last_whole_ = own_.prefix() + parcel->files.back().first;
  if (parcel->may_remove_older && keep_ > 0)
    own_.keep_last(keep_, *run_, [&](const std::string& path) { return is_input(path); });
  parcel.reset();
  return true;
}

// The working directory comes first, since the temporary folder may not outlast the job.
void RunFiles::rescue(Parcel& parcel) {
  std::error_code ignored;
  for (const fs::path& folder : {fs::current_path(ignored), fs::temp_directory_path(ignored)}) {
    std::string& prefix = refuges_[folder];
    std::string made = folder / "minitrain-rescue-XXXXXX";
    if (prefix.empty() && (folder.empty() || mkdtemp(made.data()) == nullptr)) continue;
    if (prefix.empty()) prefix = made / fs::path(own_.prefix()).filename();
    try {
      for (const auto& [ending, content] : parcel.files) write_file(prefix + ending, content);
    } catch (const Error&) {
      if (parcel.files.size() > 1) fs::remove(prefix + parcel.files[0].first, ignored);
      fs::remove(fs::path(prefix).parent_path(), ignored);
      continue;
    }
    parcel.rescued = prefix;
    if (parcel.files.size() > 1) last_whole_ = prefix + parcel.files.back().first;
    if (parcel.may_remove_older && keep_ > 0)
      Snapshots(prefix).keep_last(keep_, *run_, [](const std::string& /*path*/) { return false; });
    return;
  }
}

void RunFiles::retry() {
  if ((!snapshot_ && !best_) || std::chrono::steady_clock::now() < next_try_) return;
  deliver(snapshot_);
  deliver(best_);
  next_try_ = std::chrono::steady_clock::now() + (pause_ = std::min(2 * pause_, 60s));
}

// Nothing comes after this, so what no folder has taken gets a little more time.
void RunFiles::settle() {
  constexpr int kTries = 3;
  for (std::optional<Parcel>* parcel : {&snapshot_, &best_}) {
    for (int tries = 1; !deliver(*parcel) && (*parcel)->rescued.empty() && tries < kTries;
         ++tries) {
      std::this_thread::sleep_for(1s);
      rescue(**parcel);
    }
  }
  if (!snapshot_ && !best_) return;
  const Parcel& parcel = snapshot_ ? *snapshot_ : *best_;
  Error error(parcel.failure);
  if (!parcel.rescued.empty()) {
    error.state = cat("saved ", parcel.rescued, parcel.files.back().first, " in its place");
  } else if (!last_whole_.empty()) {
    error.state = "the last whole snapshot is " + last_whole_;
  }
  throw std::move(error);
}

}  // namespace mini
