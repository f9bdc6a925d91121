#include "cuda/nccl.h"

#include <thread>

#include "core/base/log.h"

#if __has_include(<nccl.h>)

#include <dlfcn.h>
#include <nccl.h>

#include <cstring>

#include "core/base/text.h"
#include "core/ranks/ranks.h"

namespace mini::cuda {
namespace {

// From where the loader looks, or else from where the build found it.
void* library() {
  static void* const handle = [] {
    const std::string name = cat("libnccl.so.", NCCL_MAJOR);
    void* found = dlopen(name.c_str(), RTLD_NOW);
    const std::string reason = found == nullptr ? dlerror() : "";
    if (found == nullptr) found = dlopen((MINI_NCCL_FOLDER "/" + name).c_str(), RTLD_NOW);
    if (found == nullptr)
      log_warning(
          {Code::slow_setup,
           "Gradients go through the hosts, which is slow, since NCCL does not load: " + reason});
    return found;
  }();
  return handle;
}

// The function of that name in the loaded library, with the type that the header gives it.
#define MINI_NCCL(name)                                                                     \
  ([] {                                                                                     \
    static const auto found = reinterpret_cast<decltype(&(name))>(dlsym(library(), #name)); \
    return found;                                                                           \
  }())

void check_nccl(ncclResult_t result) {
  if (result == ncclSuccess) return;
  throw Error({.code = Code::device_fault,
               .message = cat("NCCL failed: ", MINI_NCCL(ncclGetErrorString)(result)),
               .help =
                   "run again with NCCL_DEBUG=WARN for its own account; between hosts, name the "
                   "network in NCCL_SOCKET_IFNAME"});
}

class Nccl : public Collective {
 public:
  Nccl(Ranks& ranks, cudaStream_t stream, NcclWatch& watch) : stream_(stream), watch_(watch) {
    ncclUniqueId id{};
    if (ranks.leads()) check_nccl(MINI_NCCL(ncclGetUniqueId)(&id));
    std::memcpy(id.internal, ranks.gather({id.internal, sizeof(id.internal)})[0].data(),
                sizeof(id.internal));
    check_nccl(MINI_NCCL(ncclCommInitRank)(&communicator_, ranks.size(), id, ranks.rank()));
    watch_ = [this] {
      ncclResult_t result = ncclSuccess;
      check_nccl(MINI_NCCL(ncclCommGetAsyncError)(communicator_, &result));
      check_nccl(result);
    };
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  // Only the first finishes what is still on its way to a peer; only the second does not wait for
  // a lost one.
  ~Nccl() override {
    watch_ = nullptr;
    std::uncaught_exceptions() == 0 ? MINI_NCCL(ncclCommDestroy)(communicator_)
                                    : MINI_NCCL(ncclCommAbort)(communicator_);
  }

  std::string name() const override { return nccl_version(); }
  bool can_be_captured() const override { return true; }

  // A group is one launch, so a bucket needs no copy into a buffer of its own.
  void sum(const std::vector<Tensor>& tensors) override {
    check_nccl(MINI_NCCL(ncclGroupStart)());
    for (const Tensor& tensor : tensors) {
      check_nccl(MINI_NCCL(ncclAllReduce)(tensor.raw(), tensor.raw(), tensor.count(), ncclFloat,
                                          ncclSum, communicator_, stream_));
    }
    check_nccl(MINI_NCCL(ncclGroupEnd)());
  }

 private:
  cudaStream_t stream_;
  NcclWatch& watch_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

bool has_nccl() { return library() != nullptr; }

std::string nccl_version() {
  if (!has_nccl()) return "no NCCL";
  int version = 0;
  check_nccl(MINI_NCCL(ncclGetVersion)(&version));
  return cat("NCCL ", version / 10000, '.', version / 100 % 100, '.', version % 100);
}

std::unique_ptr<Collective> connect_nccl(Ranks& ranks, cudaStream_t stream, bool deterministic,
                                         NcclWatch& watch) {
  if (deterministic) setenv("NCCL_NVLS_ENABLE", "0", 0);  // a switch adds in no fixed order
  return std::make_unique<Nccl>(ranks, stream, watch);
}

#else

namespace mini::cuda {

bool has_nccl() {
  warn_once({Code::slow_setup,
             "Gradients go through the hosts, which is slow, since this build has no NCCL"});
  return false;
}

std::string nccl_version() { return "no NCCL"; }

std::unique_ptr<Collective> connect_nccl(Ranks& /*ranks*/, cudaStream_t /*stream*/,
                                         bool /*deterministic*/, NcclWatch& /*watch*/) {
  return nullptr;
}

#endif

void watch_nccl(const NcclWatch& watch, const std::function<cudaError_t()>& query) {
  while (watch && query() == cudaErrorNotReady) {
    watch();
    std::this_thread::yield();
  }
}

}  // namespace mini::cuda
