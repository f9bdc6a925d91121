#include "core/engine/settings.h"

#include <cstdlib>
#include <random>
#include <string_view>

namespace mini {

const char* name_of(Precision precision) {
  constexpr const char* kNames[] = {"fp32", "tf32", "bf16", "fp16"};
  return kNames[static_cast<int>(precision)];
}

uint64_t Settings::seed_or_default() const {
  return seed ? *seed : deterministic ? 0 : std::random_device{}();
}

bool Settings::separate_buffers_by_default() {
  const char* value = std::getenv("MINI_SEPARATE_BUFFERS");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace mini
