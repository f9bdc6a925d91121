// Evaluates instructions over a strip of elements at a time. Each is then one short loop that the
// compiler vectorises, over values that stay in the first cache.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "core/device/step_context.h"
#include "core/formula/kernel.h"

namespace mini::cpu {

inline constexpr int kStrip = 512;
inline constexpr int kLanes = 8;

// Holds a strip. Whole vectors may be read and written at its last element.
struct alignas(64) Register {
  std::array<float, kStrip + kLanes> values;
};

// Some channels of some rows.
struct Strip {
  int64_t group = -1;
  int64_t channel = -1;
  int64_t width = 0;
  int64_t row = 0;
  int64_t rows = 0;
  int round = 0;

  int64_t count() const { return rows * width; }
  bool takes(const Instruction& i) const { return (i.rounds >> round & 1) != 0; }
};

class Strips {
 public:
  // Carries out a verb that is neither elementwise nor an access, given its number and its operand.
  using Other = std::function<void(int, const float* in, float* out, const Strip&)>;

  // The values of `lasting` are there after each run.
  Strips(const std::vector<Instruction>& code, const StepContext& context,
         const std::vector<int>& lasting = {});

  void run(const Strip& strip, const Other& other);
  const float* value(int instruction) const { return values_[instruction]; }

 private:
  void evaluate(int number, const Strip& strip, const Other& other);
  const float* load(const Instruction& i, const Strip& strip, float* to) const;
  void store(const Instruction& i, const Strip& strip, const float* from) const;

  const std::vector<Instruction>& code_;
  const StepContext& context_;
  std::vector<Register> memory_;
  std::vector<int64_t> registers_;  // by instruction, as places in memory_
  std::vector<const float*> values_;
  Strip last_;
};

void round_to(Type type, float* values, int64_t count);

}  // namespace mini::cpu
