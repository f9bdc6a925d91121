// How to run a net: the flags that every tool shares.
#pragma once

#include <cstdint>
#include <optional>

namespace mini {

enum class DeviceChoice : uint8_t { automatic, cpu, gpu };
enum class Precision : uint8_t { fp32, tf32, bf16 };

const char* name_of(Precision precision);

struct Settings {
  DeviceChoice device = DeviceChoice::automatic;
  std::optional<int> gpu;
  bool debug = false;
  std::optional<Precision> precision;  // by default tf32 where the device has it, else fp32
  bool deterministic = false;
  bool fuse = true;
  bool tune = true;
  std::optional<uint64_t> seed;

  // One allocation for each buffer, so that compute-sanitizer can see an overrun.
  bool separate_buffers = separate_buffers_by_default();

  bool tunes() const { return tune && !deterministic; }

  // With none given: 0 under `deterministic`, else a fresh one.
  uint64_t seed_or_default() const;

  static bool separate_buffers_by_default();  // MINI_SEPARATE_BUFFERS=1
};

}  // namespace mini
