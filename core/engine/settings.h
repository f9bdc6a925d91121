// How to run a net: the flags that every tool shares, and what a program may add to them.
#pragma once

#include <functional>
#include <optional>

#include "core/base/error.h"

namespace mini {

enum class DeviceChoice : uint8_t { automatic, cpu, gpu };
enum class Precision : uint8_t { fp32, tf32, bf16, fp16 };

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

  std::vector<std::string> plugins;  // files to load before the net is read
  std::vector<std::string> stages;   // with `level`, what the net's include rules see
  std::optional<int> level;

  // What a program will read() after each pass: BLOB, BLOB.diff or LAYER.PARAMETER.diff, in
  // which * stands for any text.
  std::vector<std::string> keep;

  std::vector<std::string> allow;  // the codes of warnings to silence, or "all"
  std::vector<std::string> deny;   // and of those to throw as errors
  // In place of standard error, for the whole process while this net is the newest that has one. It
  // may be called from any thread. `warning` is null for a line that is none.
  std::function<void(std::string_view line, const Report* warning)> log;

  // Bytes of the device that the job may take. By default it may take all that are free.
  std::optional<int64_t> memory_limit;

  bool tunes() const { return tune && !deterministic; }

  // With none given: 0 under `deterministic`, else a fresh one.
  uint64_t seed_or_default() const;

  static bool separate_buffers_by_default();  // MINI_SEPARATE_BUFFERS=1
};

}  // namespace mini
