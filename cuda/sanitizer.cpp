#include "cuda/sanitizer.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>
#endif

namespace mini::cuda {

#if __has_include(<nvtx3/nvToolsExtMem.h>)

namespace {

nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t own = nvtxDomainCreateA("minitrain");
  return own;
}

}  // namespace

// Profilers inject an NVTX library too, and must see the run as it is.
bool Sanitizer::is_present() {
  static const bool present = [] {
    const char* library = std::getenv("NVTX_INJECTION64_PATH");
    return library != nullptr &&
           std::string_view(library).find("sanitizer") != std::string_view::npos;
  }();
  return present;
}

std::shared_ptr<void> Sanitizer::confine(std::span<std::byte> arena,
                                         const std::vector<Tensor>& open) {
  if (arena.data() != arena_.data()) {
    forget(arena_.data());
    const nvtxMemVirtualRangeDesc_t whole{arena.size(), arena.data()};
    const nvtxMemHeapDesc_t description{.extCompatID = NVTX_EXT_COMPATID_MEM,
                                        .structSize = sizeof(nvtxMemHeapDesc_t),
                                        .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                        .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                        .typeSpecificDescSize = sizeof(whole),
                                        .typeSpecificDesc = &whole};
    heap_ = nvtxMemHeapRegister(domain(), &description);
    arena_ = arena;
  }
  std::vector<std::span<std::byte>> parts;
  for (const Tensor& tensor : open) {
    auto* start = static_cast<std::byte*>(tensor.raw());
    const auto same = [&](std::span<std::byte> part) { return part.data() == start; };
    if (start >= arena.data() && start < arena.data() + arena.size() &&
        std::ranges::none_of(parts, same))
      parts.emplace_back(start, tensor.format().bytes());
  }
  open_only(parts);
  return {nullptr, [this](void* /*nothing*/) { open_only({arena_}); }};
}

void Sanitizer::open_only(const std::vector<std::span<std::byte>>& parts) {
  cudaDeviceSynchronize();  // a failure stays, for the next call that checks
  nvtxMemHeapReset(domain(), heap_);
  std::vector<nvtxMemVirtualRangeDesc_t> ranges;
  ranges.reserve(parts.size());
  for (const std::span<std::byte> part : parts) ranges.push_back({part.size(), part.data()});
  const nvtxMemRegionsRegisterBatch_t regions{.extCompatID = NVTX_EXT_COMPATID_MEM,
                                              .structSize = sizeof(nvtxMemRegionsRegisterBatch_t),
                                              .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                              .heap = heap_,
                                              .regionCount = ranges.size(),
                                              .regionDescElementSize = sizeof(ranges[0]),
                                              .regionDescElements = ranges.data()};
  if (!ranges.empty()) nvtxMemRegionsRegister(domain(), &regions);
}

void Sanitizer::forget(const std::byte* allocation) {
  if (arena_.empty() || allocation != arena_.data()) return;
  nvtxMemHeapUnregister(domain(), heap_);
  arena_ = {};
}

#else

bool Sanitizer::is_present() { return false; }
void Sanitizer::forget(const std::byte* /*allocation*/) {}

std::shared_ptr<void> Sanitizer::confine(std::span<std::byte> /*arena*/,
                                         const std::vector<Tensor>& /*open*/) {
  return nullptr;
}

#endif

}  // namespace mini::cuda
