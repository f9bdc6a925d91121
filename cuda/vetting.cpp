#include "cuda/vetting.h"

#include <cxxabi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "core/base/error.h"
#include "core/base/text.h"
#include "cuda/sanitizer.h"

namespace mini::cuda {
namespace {

// A kernel's arguments have no types here. No count or real number passes for a mapped address
// above 4 GiB.
bool is_address(uintptr_t word) {
  unsigned char resident = 0;
  const auto page = static_cast<uintptr_t>(getpagesize());
  return word >> 32 != 0 && word % alignof(float) == 0 &&
         mincore(bits_as<void*>(word - word % page), 1, &resident) == 0;
}

struct Suspicion {
  Report report;
  bool certain;  // a struct's padding may hold any stale pointer
};

#if CUDART_VERSION >= 12040
std::string name_of_kernel(const void* kernel) {
  const char* mangled = "";
  cudaFuncGetName(&mangled, kernel);
  const std::unique_ptr<char, decltype(&free)> plain(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), free);
  return plain ? plain.get() : mangled;
}

// The runtime does not know a kernel that a library launched through the driver.
std::optional<Suspicion> foreign_argument(cudaGraphNode_t node, const Device& device) {
  // The count of arguments shows only as a failed call, which the sanitizer would report.
  if (Sanitizer::is_present()) return std::nullopt;
  cudaKernelNodeParams launch{};
  if (cudaGraphKernelNodeGetParams(node, &launch) != cudaSuccess || launch.kernelParams == nullptr)
    return std::nullopt;
  std::optional<Suspicion> found;
  size_t offset = 0;
  size_t size = 0;
  for (size_t i = 0; cudaFuncGetParamInfo(launch.func, i, &offset, &size) == cudaSuccess; ++i) {
    for (size_t at = 0; at + sizeof(uintptr_t) <= size; at += sizeof(uintptr_t)) {
      uintptr_t word = 0;
      std::memcpy(&word, static_cast<const char*>(launch.kernelParams[i]) + at, sizeof(word));
      const std::string home = is_address(word) ? device.foreign_home(bits_as<void*>(word)) : "";
      // Our own launchers have checked their structs, whose types they know.
      if (home.empty() || name_of_kernel(launch.func).starts_with("void mini::cuda::")) continue;
      found = {{.code = Code::wrong_device,
                .message = cat("a kernel on ", device.name(), " is given a pointer into ", home),
                .help = "take every tensor from Run, and send host values with Run::constant()",
                .because = cat("it is in argument ", i + 1, " of ", name_of_kernel(launch.func))},
               size == sizeof(word)};
      if (found->certain) return found;
    }
  }
  return found;
}
#else
std::optional<Suspicion> foreign_argument(cudaGraphNode_t /*node*/, const Device& /*device*/) {
  return std::nullopt;
}
#endif

// Outside a recording such a copy happens to wait, and people rely on that.
std::optional<Suspicion> copy_to_host(cudaGraphNode_t node, const Device& device) {
  cudaMemcpy3DParms copy{};
  if (cudaGraphMemcpyNodeGetParams(node, &copy) != cudaSuccess || copy.dstPtr.ptr == nullptr ||
      device.foreign_home(copy.dstPtr.ptr).empty())
    return std::nullopt;
  return Suspicion{{.code = Code::not_replayable,
                    .message = "the layer copies to the host, whose code does not run in a replay",
                    .help = "keep the value on the device, and give the next kernel its pointer"},
                   true};
}

std::optional<Suspicion> examine(const OwnedGraph& graph, const Device& device) {
  std::optional<Suspicion> worst;
  for (cudaGraphNode_t node : nodes_of(graph)) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type));
    const std::optional<Suspicion> found =
        type == cudaGraphNodeTypeKernel   ? foreign_argument(node, device)
        : type == cudaGraphNodeTypeMemcpy ? copy_to_host(node, device)
                                          : std::nullopt;
    cudaGetLastError();
    if (found && (!worst || !worst->certain)) worst = found;
  }
  return worst;
}

}  // namespace

void Vetting::run(const std::function<void()>& enqueue) {
  try {
    hold_back();
    enqueue();
    release();
  } catch (...) {
    capture_.reset();
    throw;
  }
}

void Vetting::let_pass(const std::function<void()>& work) {
  if (!holds_back()) return work();
  release();
  work();
  hold_back();
}

// Relaxed, since a layer may allocate in its first call.
void Vetting::hold_back() { capture_.emplace(stream(), cudaStreamCaptureModeRelaxed); }

void Vetting::release() {
  device_.check_launches();
  const OwnedGraph graph = capture_->finish();
  capture_.reset();
  const std::optional<Suspicion> suspicion = examine(graph, device_);
  if (suspicion && suspicion->certain) throw Error(suspicion->report);
  try {
    const std::unique_ptr<Graph> work = instantiate(graph, stream());
    work->launch();
    device_.wait();
  } catch (const Error& error) {
    if (!suspicion || error.code != Code::device_fault) throw;
    Report report = suspicion->report;
    report.fatal = true;
    throw Error(report);
  }
}

}  // namespace mini::cuda
