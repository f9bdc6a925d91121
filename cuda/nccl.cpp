#include "cuda/nccl.h"

#if __has_include(<nccl.h>)

#include <dlfcn.h>
#include <nccl.h>

#include <cstring>

#include "core/base/text.h"
#include "core/ranks/ranks.h"

namespace mini::cuda {
namespace {

void* library() {
  static void* const handle = dlopen(cat("libnccl.so.", NCCL_MAJOR).c_str(), RTLD_NOW);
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
  Nccl(Ranks& ranks, cudaStream_t stream) : stream_(stream) {
    ncclUniqueId id{};
    if (ranks.leads()) check_nccl(MINI_NCCL(ncclGetUniqueId)(&id));
    std::memcpy(id.internal, ranks.gather({id.internal, sizeof(id.internal)})[0].data(),
                sizeof(id.internal));
    check_nccl(MINI_NCCL(ncclCommInitRank)(&communicator_, ranks.size(), id, ranks.rank()));
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() override { MINI_NCCL(ncclCommAbort)(communicator_); }  // does not wait for a lost peer

  std::string name() const override {
    int version = 0;
    check_nccl(MINI_NCCL(ncclGetVersion)(&version));
    return cat("NCCL ", version / 10000, '.', version / 100 % 100, '.', version % 100);
  }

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
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

bool has_nccl() { return library() != nullptr; }

std::unique_ptr<Collective> connect_nccl(Ranks& ranks, cudaStream_t stream) {
  return std::make_unique<Nccl>(ranks, stream);
}

}  // namespace mini::cuda

#else

namespace mini::cuda {

bool has_nccl() { return false; }
std::unique_ptr<Collective> connect_nccl(Ranks& /*ranks*/, cudaStream_t /*stream*/) {
  return nullptr;
}

}  // namespace mini::cuda

#endif
