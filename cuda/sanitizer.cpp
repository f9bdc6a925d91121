#include "cuda/sanitizer.h"

#include <cstdlib>
#include <map>
#include <string_view>

#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>
#endif

namespace mini::cuda {

#if __has_include(<nvtx3/nvToolsExtMem.h>)

// Profilers inject an NVTX library too, and must see the run as it is.
bool under_sanitizer() {
  static const bool under = [] {
    const char* library = std::getenv("NVTX_INJECTION64_PATH");
    return library != nullptr &&
           std::string_view(library).find("sanitizer") != std::string_view::npos;
  }();
  return under;
}

std::shared_ptr<void> confine_sanitizer(std::span<std::byte> arena,
                                        const std::vector<Tensor>& open) {
  static nvtxDomainHandle_t domain = nvtxDomainCreateA("minitrain");
  const nvtxMemVirtualRangeDesc_t whole{arena.size(), arena.data()};
  const nvtxMemHeapDesc_t description{.extCompatID = NVTX_EXT_COMPATID_MEM,
                                      .structSize = sizeof(nvtxMemHeapDesc_t),
                                      .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                      .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                      .typeSpecificDescSize = sizeof(whole),
                                      .typeSpecificDesc = &whole};
  nvtxMemHeapHandle_t heap = nvtxMemHeapRegister(domain, &description);
  std::map<const void*, size_t> sizes;  // a step may have one buffer twice
  for (const Tensor& tensor : open) {
    if (tensor.raw() >= arena.data() && tensor.raw() < arena.data() + arena.size())
      sizes[tensor.raw()] = tensor.format().bytes();
  }
  std::vector<nvtxMemVirtualRangeDesc_t> ranges;
  ranges.reserve(sizes.size());
  for (const auto& [start, size] : sizes) ranges.push_back({size, start});
  const nvtxMemRegionsRegisterBatch_t regions{.extCompatID = NVTX_EXT_COMPATID_MEM,
                                              .structSize = sizeof(nvtxMemRegionsRegisterBatch_t),
                                              .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                              .heap = heap,
                                              .regionCount = ranges.size(),
                                              .regionDescElementSize = sizeof(whole),
                                              .regionDescElements = ranges.data()};
  if (!ranges.empty()) nvtxMemRegionsRegister(domain, &regions);
  return {nullptr, [heap](void* /*nothing*/) { nvtxMemHeapUnregister(domain, heap); }};
}

#else

bool under_sanitizer() { return false; }

std::shared_ptr<void> confine_sanitizer(std::span<std::byte> /*arena*/,
                                        const std::vector<Tensor>& /*open*/) {
  return nullptr;
}

#endif

}  // namespace mini::cuda
