#include "core/audit/meter.h"

#include "core/base/allowance.h"
#include "core/device/steps.h"
#include "core/tensor/array.h"

namespace mini::audit {

Meter::Meter(Device& device)
    : device_(device),
      workspace_(device),
      state_(device.allocate(sizeof(PassState))),
      result_(device.allocate(sizeof(Dots))) {
  const PassState fresh;
  device.copy(state_.get(), &fresh, sizeof(fresh));
}

Memory Meter::allocate(int64_t bytes) const {
  try {
    return device_.allocate(bytes);
  } catch (const Error& error) {
    if (error.code != Code::out_of_memory || bytes > free_host_memory() / 2) throw;
    return device_.allocate_pinned(bytes);
  }
}

Tensor Meter::tensor(void* data, const Format& format) const {
  return {data, format, device_.kind(), {&state()->pending.miss.word}};
}

Tensor Meter::part(const Tensor& whole, int64_t first, int64_t end) const {
  return tensor(static_cast<std::byte*>(whole.raw()) + first * size_of(whole.type()),
                {{end - first}, whole.type()});
}

std::vector<float> Meter::read(const Tensor& tensor) const {
  std::vector<std::byte> bytes(tensor.format().bytes());
  device_.copy(bytes.data(), tensor.raw(), std::ssize(bytes));
  return decode(bytes, {{tensor.count()}, tensor.type()}).values;
}

float Meter::read(const Tensor& tensor, int64_t offset) const {
  return read(part(tensor, offset, offset + 1))[0];
}

template <class Result>
Result Meter::measure(const std::string& op, const Tensor& a, const Tensor& b, std::any constants) {
  static_assert(sizeof(Result) <= sizeof(Dots));
  run_op(device_, workspace_, state(), op, {a, b},
         {tensor(result_.get(), {{sizeof(Result)}, Type::u8})}, std::move(constants));
  Result result;
  device_.copy(&result, result_.get(), sizeof(result));
  return result;
}

Comparison Meter::compare(const Tensor& a, const Tensor& b, Tolerance tolerance) {
  return a.count() == 0 ? Comparison{} : measure<Comparison>("compare", a, b, tolerance);
}

int64_t Meter::first_change(std::byte* a, std::byte* b, ByteRange range) {
  const Format bytes{{range.end}, Type::u8};
  return measure<int64_t>("first_change", tensor(a, bytes), tensor(b, bytes), range);
}

Dots Meter::dots(const Tensor& a, const Tensor& b) { return measure<Dots>("dots", a, b, {}); }

void Meter::nudge(const Tensor& to, const std::vector<Tensor>& from, const Nudge& how) {
  run_op(device_, workspace_, state(), "nudge", from, {to}, how);
}

}  // namespace mini::audit
