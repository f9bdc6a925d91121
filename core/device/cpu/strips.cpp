#include "core/device/cpu/strips.h"

#include "core/base/exponential.h"

#include <algorithm>
#include <cmath>

#include "core/base/fault.h"
#include "core/base/halves.h"
#include "core/plan/plan.h"

namespace mini::cpu {
namespace {

MINI_KERNEL float maximum(float a, float b) { return (a > b) | (a != a) ? a : b; }
MINI_KERNEL float minimum(float a, float b) { return (a < b) | (a != a) ? a : b; }
MINI_KERNEL float logarithm(float x) { return logf(x); }
MINI_KERNEL float reciprocal(float x) { return 1 / x; }

void apply(Verb verb, const std::array<const float*, 3>& in, float* out, int64_t count) {
  const float* first = in[0];
  const float* second = in[1];
  const float* third = in[2];
  switch (verb) {
#define MINI_LOOP(name, text)                                 \
  case Verb::name:                                            \
    _Pragma("omp simd") for (int64_t k = 0; k < count; ++k) { \
      [[maybe_unused]] const float a = first[k];              \
      [[maybe_unused]] const float b = second[k];             \
      [[maybe_unused]] const float c = third[k];              \
      out[k] = text;                                          \
    }                                                         \
    return;
    MINI_ELEMENTWISE_VERBS(MINI_LOOP)  // NOLINT(bugprone-branch-clone): it cannot see into pragmas
#undef MINI_LOOP
    default: return;
  }
}

template <class Body>
void with_element(Type type, const Body& body) {
  switch (type) {
    case Type::bf16: return body.template operator()<Bf16>();
    case Type::fp16: return body.template operator()<Fp16>();
    case Type::u8: return body.template operator()<uint8_t>();
    case Type::i32: return body.template operator()<int32_t>();
    case Type::f32: return body.template operator()<float>();
  }
}

int64_t offset_of(const Instruction& i, const Strip& strip, int64_t row) {
  return strip.group * i.group_stride + (strip.row + row) * i.row_stride + i.first +
         (i.by_channel ? strip.channel : 0);
}

// Its rows follow each other in memory as they do in a register.
bool is_one_run(const Instruction& i, const Strip& strip) {
  return strip.count() == 1 ||
         (strip.rows == 1 ? i.by_channel
                          : i.row_stride == strip.width && (i.by_channel || strip.width == 1));
}

}  // namespace

void round_to(Type type, float* values, int64_t count) {
  if (!is_narrow(type)) return;
  for (int64_t k = 0; k < count; ++k)
    values[k] = type == Type::bf16 ? float{Bf16(values[k])} : float{Fp16(values[k])};
}

// A register is used again once its value has been read for the last time.
Strips::Strips(const std::vector<Instruction>& code, const StepContext& context,
               const std::vector<int>& lasting)
    : code_(code), context_(context), values_(code.size()) {
  std::vector<int> last_use(code.size());
  for (int n = 0; n < std::ssize(code); ++n) {
    for (const int operand : code[n].in) last_use[operand] = n;
  }
  for (const int n : lasting) last_use[n] = -1;

  int64_t size = 0;
  std::vector<int64_t> spare;
  for (int n = 0; n < std::ssize(code); ++n) {
    const bool reuses = code[n].by_row && !spare.empty();
    registers_.push_back(reuses ? spare.back() : size++);
    if (reuses) spare.pop_back();
    for (const int operand : code[n].in) {
      if (code[operand].by_row &&
          std::exchange(last_use[operand], last_use[operand] == n ? -1 : last_use[operand]) == n)
        spare.push_back(registers_[operand]);
    }
  }
  memory_.resize(size);
}

// What is the same in every row is evaluated for a whole strip, and only when it changes.
void Strips::run(const Strip& strip, const Other& other) {
  for (int n = 0; n < std::ssize(code_); ++n) {
    const Instruction& i = code_[n];
    if (i.by_row) {
      if (strip.takes(i)) evaluate(n, strip, other);
    } else if (strip.width != last_.width || (i.by_group && strip.group != last_.group) ||
               (i.by_channel && strip.channel != last_.channel)) {
      evaluate(n, {strip.group, strip.channel, strip.width, strip.row, kStrip / strip.width},
               other);
    }
  }
  last_ = strip;
}

void Strips::evaluate(int number, const Strip& strip, const Other& other) {
  const Instruction& i = code_[number];
  float* out = memory_[registers_[number]].values.data();
  std::array<const float*, 3> in = {out, out, out};
  for (size_t k = 0; k < i.in.size(); ++k) in[k] = values_[i.in[k]];
  values_[number] = out;

  switch (i.verb) {
    case Verb::input: values_[number] = load(i, strip, out); return;
    case Verb::output: return store(i, strip, in[0]);
    case Verb::constant:
      std::fill_n(out, strip.count(), bits_as<float>(static_cast<uint32_t>(i.detail)));
      return;
    case Verb::round:
      std::copy_n(in[0], strip.count(), out);
      return round_to(i.type, out, strip.count());
    case Verb::uniform:
      for (int64_t row = 0; row < strip.rows; ++row) {
        const Random random =
            Random{static_cast<uint64_t>(i.detail)}.fork(context_.state->job_batch);
        const int64_t first = offset_of(i, strip, row);
        for (int64_t k = 0; k < strip.width; ++k)
          out[row * strip.width + k] = random.uniform(first + (i.by_channel ? k : 0));
      }
      return;
    default:
      is_elementwise(i.verb) ? apply(i.verb, in, out, strip.count())
                             : other(number, in[0], out, strip);
  }
}

const float* Strips::load(const Instruction& i, const Strip& strip, float* to) const {
  const void* data = context_.tensors[i.arguments[0]].raw();
  const bool one_run = is_one_run(i, strip);
  if (one_run && i.type == Type::f32 &&
      context_.step.arguments[i.arguments[0]].access == Access::read)
    return static_cast<const float*>(data) + offset_of(i, strip, 0);

  const int64_t length = one_run ? strip.count() : strip.width;
  for (int64_t row = 0; row < (one_run ? 1 : strip.rows); ++row) {
    const int64_t first = offset_of(i, strip, row);
    float* out = to + row * length;
    if (i.bits) {
      const auto* bytes = static_cast<const uint8_t*>(data) + first / 8;
      for (int64_t byte = 0; byte < length / 8; ++byte) {
        MINI_LANES
        for (int k = 0; k < 8; ++k) out[8 * byte + k] = (bytes[byte] & 1 << k) != 0 ? 1 : 0;
      }
      continue;
    }
    with_element(i.type, [&]<class T>() {
      const T* from = static_cast<const T*>(data) + first;
      if (one_run || i.by_channel) {
        std::transform(from, from + length, out, [](T x) { return static_cast<float>(x); });
      } else {
        std::fill_n(out, length, static_cast<float>(*from));
      }
    });
  }
  return to;
}

void Strips::store(const Instruction& i, const Strip& strip, const float* from) const {
  void* data = context_.tensors[i.arguments[0]].raw();
  const bool one_run = is_one_run(i, strip);
  const int64_t length = one_run ? strip.count() : strip.width;
  for (int64_t row = 0; row < (one_run ? 1 : strip.rows); ++row, from += length) {
    const int64_t first = offset_of(i, strip, row);
    if (i.bits) {
      for (int64_t byte = 0; byte < length / 8; ++byte) {
        int bits = 0;
#pragma omp simd reduction(| : bits)
        for (int k = 0; k < 8; ++k) bits |= from[8 * byte + k] != 0 ? 1 << k : 0;
        static_cast<uint8_t*>(data)[first / 8 + byte] = static_cast<uint8_t>(bits);
      }
      continue;
    }
    with_element(i.type, [&]<class T>() {
      std::transform(from, from + length, static_cast<T*>(data) + first,
                     [](float x) { return static_cast<T>(x); });
      if (strip.channel + strip.width == i.dims[2])
        std::fill_n(static_cast<T*>(data) + first + length, i.zeros, T{});
    });
  }
}

}  // namespace mini::cpu
