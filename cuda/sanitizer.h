// Tells compute-sanitizer which parts of the arena a step may use. It would otherwise see one large
// allocation, inside which no access is wrong.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/tensor/tensor.h"

struct nvtxMemHeap_v1;

namespace mini::cuda {

class Sanitizer {
 public:
  static bool is_present();  // false with a toolkit before 12.9, whose NVTX has no memory calls

  std::shared_ptr<void> confine(std::span<std::byte> arena, const std::vector<Tensor>& open);
  void forget(const std::byte* allocation);  // before it is freed

 private:
  void open_only(const std::vector<std::span<std::byte>>& parts);

  std::span<std::byte> arena_;
  nvtxMemHeap_v1* heap_ = nullptr;
};

}  // namespace mini::cuda
