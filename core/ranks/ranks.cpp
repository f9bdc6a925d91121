#include "core/ranks/ranks.h"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <bitset>
#include <filesystem>

#include "core/base/allowance.h"
#include "core/base/crash.h"
#include "core/base/error_json.h"
#include "core/base/host.h"
#include "core/base/text.h"
#include "core/ranks/watchdog.h"

namespace mini {
namespace {

constexpr const char* kLostHelp =
    "look in the launcher's output for a rank that was killed or a host that went down, and resume "
    "with --snapshot auto";

// The module stays loaded, and global: Open MPI's own plugins look for its symbols.
Transport* open_transport() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&fault_of_another_rank), &library);
  const std::string path =
      std::filesystem::path(library.dli_fname).replace_filename("libminitrain_mpi.so");
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (module == nullptr) {
    throw Error({.code = Code::version_mismatch,
                 .message = "a job of several ranks needs MPI, and minitrain cannot load it",
                 .help = "install Open MPI (libopenmpi-dev), and build minitrain again if it was "
                         "built without",
                 .because = dlerror()});
  }
  return reinterpret_cast<decltype(&mini_open_transport)>(dlsym(module, "mini_open_transport"))();
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The count of ranks that the launcher says it has started, if it does.
std::string announced_size() {
  const std::string size = variable("OMPI_COMM_WORLD_SIZE");
  return size.empty() ? variable("PMI_SIZE") : size;
}

// Under a launcher that it does not speak to, MPI starts each process as a job of one.
void require_whole_job(int size) {
  std::string announced = announced_size();
  if (announced.empty() && size == 1) announced = variable("SLURM_STEP_NUM_TASKS");
  if (announced.empty() || announced == std::to_string(size)) return;
  throw Error(
      {.code = Code::rank_mismatch,
       .message = cat("the launcher started ", announced, " ranks, and MPI has joined ", size),
       .help = "use the mpirun of the MPI that minitrain was built with, or srun --mpi=pmix"});
}

// A fault spreads: the other ranks stop for it, or find its NaN in the summed gradients.
auto lateness(const Report& report) {
  return std::tuple(report.iteration.value_or(-1), report.code == Code::rank_mismatch,
                    report.pass == "update");
}

}  // namespace

Report fault_of_another_rank() {
  return {.code = Code::rank_mismatch, .message = "another rank met a fault"};
}

Ranks::Ranks(bool collective) : collective_(collective) {}
Ranks::~Ranks() = default;

Ranks& Ranks::alone() {
  static Ranks one;
  return one;
}

// A job of one needs no MPI, though Slurm may offer it to every task.
bool Ranks::launched() {
  if (!announced_size().empty()) return announced_size() != "1";
  return !variable("PMIX_RANK").empty() && variable("SLURM_STEP_NUM_TASKS") != "1";
}

std::unique_ptr<Ranks> Ranks::join(double timeout_seconds) {
  auto ranks = std::make_unique<Ranks>();
  ranks->exchange([&] { ranks->transport_.reset(open_transport()); });
  require_whole_job(ranks->size());
  if (ranks->size() == 1) return ranks;
  ranks->collective_ = true;

  // The others give rank 0 time to make the one report, in case it is not the one that is lost.
  constexpr double kGrace = 5;
  const Report stuck{
      .code = Code::rank_mismatch,
      .message = cat("the job has not moved for ", timeout_seconds, " s: a rank is lost or stuck"),
      .help = cat(kLostHelp, "; if one step can take that long, raise --rank-timeout")};
  ranks->watchdog_ = std::make_unique<Watchdog>(timeout_seconds + (ranks->leads() ? 0 : kGrace),
                                                [stuck] { end_process(Error(stuck)); });

  const std::vector<std::string>& hosts = ranks->hosts_ = ranks->gather(host_name());
  const auto own = hosts.begin() + ranks->rank();
  ranks->local_rank_ = static_cast<int>(std::count(hosts.begin(), own, *own));
  ranks->neighbours_ = static_cast<int>(std::count(hosts.begin(), hosts.end(), *own));

  constexpr size_t kMostCores = CPU_SETSIZE;
  std::bitset<kMostCores> cores;
  for (const int core : given_cores()) cores[core % kMostCores] = true;
  const std::vector<std::string> masks = ranks->gather(cores.to_string());
  int sharers = 0;
  for (size_t i = 0; i < masks.size(); ++i)
    sharers += hosts[i] == *own && (std::bitset<kMostCores>(masks[i]) & cores).any() ? 1 : 0;
  share_cores(std::max(sharers, 1), ranks->neighbours_);
  return ranks;
}

void Ranks::beat() {
  if (watchdog_) watchdog_->beat();
}

void Ranks::exchange(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    throw Error({.code = Code::rank_mismatch,
                 .message = "the ranks have lost contact",
                 .help = kLostHelp,
                 .because = cat("MPI says: ", error.what()),
                 .fatal = true});
  }
  beat();
}

void Ranks::sum(std::span<float> values) {
  if (size() > 1) exchange([&] { transport_->sum(values); });
}

void Ranks::sum(std::span<double> values) {
  if (size() > 1) exchange([&] { transport_->sum(values); });
}

std::vector<std::string> Ranks::gather(const std::string& own) {
  std::vector<std::string> all = {own};
  if (size() > 1) exchange([&] { all = transport_->gather(own); });
  return all;
}

std::optional<Error> Ranks::agree(const std::optional<Error>& own) {
  if (size() == 1) return own;
  const std::vector<std::string> all = gather(own ? to_json(*own) : "");
  const bool unanimous = std::count(all.begin(), all.end(), all[0]) == size();
  std::optional<Error> first;
  for (int i = 0; i < size(); ++i) {
    if (all[i].empty()) continue;
    Error error = error_from_json(all[i]);
    if (first && lateness(*first) <= lateness(error)) continue;
    if (!unanimous && !error.rank) {
      error.rank = i;
      error.host = hosts_[i];
    }
    first = std::move(error);
  }
  return first;
}

void Ranks::together(const std::function<void()>& work) {
  std::optional<Error> own;
  try {
    work();
  } catch (const Error& error) {
    if (is_fatal(error)) throw;
    own = error;
  }
  if (std::optional<Error> agreed = agree(own)) throw std::move(*agreed);
}

void Ranks::finish() {
  if (transport_) exchange([&] { transport_->finish(); });
  watchdog_.reset();
}

}  // namespace mini
