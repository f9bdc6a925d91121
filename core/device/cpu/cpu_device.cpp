#include "core/device/cpu/cpu_device.h"

#include <omp.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/base/allowance.h"
#include "core/base/error.h"
#include "core/base/exponential.h"
#include "core/base/text.h"
#include "core/device/cpu/dense.h"
#include "core/device/cpu/interpreter.h"
#include "core/device/step_context.h"
#include "core/plan/plan.h"
#include "core/tensor/view.h"

namespace mini {
namespace {

// Work is done by the time that it is "enqueued".
class NoEvent : public Event {
  void record() override {}
  void wait() override {}
};

void convert(const Tensor& to, const Tensor& from) {
  const View<const Real, 1> in = from.as_stored({-1});
  const View<Real, 1> out = to.as_stored({-1});
  const int64_t count = to.count();
#pragma omp parallel for if (count > 100000)
  for (int64_t i = 0; i < count; ++i) out(i) = in(i);
}

// A convolution's mask and sums, in one part.
void sum_rows(const Convolution& c) {
  const View<Real, 2> rows = c.output().as_stored({-1, c.channels()});
  const View<const Real, 2> mask = (c.mask ? c.mask : c.output()).as_stored({-1, c.channels()});
  std::vector<std::array<double, 2>> moments(c.channels());
  for (int64_t row = 0; row < rows.dim(0); ++row) {
    for (int64_t k = 0; k < rows.dim(1); ++k) {
      if (c.mask && !(mask(row, k) > 0)) rows(row, k) = 0;
      const float x = rows(row, k);
      moments[k] = {moments[k][0] + x, moments[k][1] + x * x};
    }
  }
  for (int i = 0; i < (c.squares ? 2 : 1); ++i) {
    auto* parts = static_cast<int64_t*>((i == 0 ? c.sums : c.squares).raw());
    *parts = 1;
    std::ranges::transform(moments, reinterpret_cast<float*>(parts) + kPartialsHeader / 4,
                           [&](const auto& both) { return static_cast<float>(both[i]); });
  }
}

// On the CPU 16 bits are only a way to store: products are made in f32.
class Widened {
 public:
  explicit Widened(Run& run) : run_(run) {}

  void input(Tensor& tensor) {
    if (!tensor || !is_narrow(tensor.type())) return;
    const Tensor narrow = std::exchange(tensor, run_.temporary(tensor.shape()));
    convert(tensor, narrow);
  }

  void output(Tensor& tensor) {
    if (!is_narrow(tensor.type())) return;
    wide_ = run_.temporary(tensor.shape());
    narrow_ = std::exchange(tensor, wide_);
  }

  void finish() {
    if (narrow_) convert(narrow_, wide_);
  }

 private:
  Run& run_;
  Tensor wide_, narrow_;
};

class CpuDevice : public Device {
 public:
  DeviceKind kind() const override { return DeviceKind::cpu; }
  std::string name() const override { return "the CPU"; }

  // Linux lets an allocation succeed and kills the process later, so ask before.
  int64_t free_bytes() const override { return free_host_memory(); }

  Memory allocate_pinned(int64_t bytes) override { return allocate(bytes); }
  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void send(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void set(void* data, uint8_t byte, int64_t bytes) override { std::memset(data, byte, bytes); }
  void wait() override {}
  std::unique_ptr<Event> make_event() override { return std::make_unique<NoEvent>(); }

#ifdef __SANITIZE_ADDRESS__
  bool is_sanitized() const override { return true; }
#else
  bool is_sanitized() const override { return false; }
#endif

  std::shared_ptr<void> confine(std::span<std::byte> arena,
                                const std::vector<Tensor>& open) override {
    ASAN_POISON_MEMORY_REGION(arena.data(), arena.size());
    for (const Tensor& tensor : open)
      ASAN_UNPOISON_MEMORY_REGION(tensor.raw(), tensor.format().bytes());
    return {nullptr, [arena](void* /*nothing*/) {
              ASAN_UNPOISON_MEMORY_REGION(arena.data(), arena.size());
            }};
  }

  void compute(const StepContext& context) override {
    cpu::interpret(context.constants<Kernel>(), context);
  }

  void convolve(const Convolution& given, Run& run) override {
    Convolution c = given;
    Widened widened(run);
    for (Tensor* tensor : {&c.x, &c.w, &c.y, &c.bias}) {
      tensor == &c.output() ? widened.output(*tensor) : widened.input(*tensor);
    }
    cpu::convolve(c, run);
    widened.finish();
    if (c.sums) sum_rows(given);
  }

  void multiply(const Product& given, Run& run) override {
    Product p = given;
    Widened widened(run);
    for (Tensor* tensor : {&p.a, &p.b, &p.bias, &p.addend}) widened.input(*tensor);
    widened.output(p.c);
    cpu::multiply(p, run);
    widened.finish();
    if (!p.gelu) return;
    Widened activated(run);
    activated.output(p.gelu);
    std::transform(p.c.data<float>(), p.c.data<float>() + p.c.count(), p.gelu.data<float>(),
                   tanh_gelu);
    activated.finish();
  }

  // Each thread owns some rows of the result, and adds to them in the order of the indices.
  void scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows,
                   Run& run) override {
    Tensor wide = rows;
    Widened(run).input(wide);
    const View<const float, 2> checked = out;
    const auto* ids = indices.data<float>();
    const auto* from = wide.data<float>();
    auto* to = out.data<float>();
    const int64_t width = checked.dim(1);
    const int64_t count = indices.count();
    const auto valid = [&](float id) { return id >= 0 && id < static_cast<float>(checked.dim(0)); };
    if (const float* bad = std::find_if_not(ids, ids + count, valid); bad != ids + count)
      checked(*bad, 0);  // reports it
    set(to, 0, out.format().bytes());
#pragma omp parallel if (count * width > 100000)
    for (int64_t i = 0, mine = omp_get_thread_num(), threads = omp_get_num_threads(); i < count;
         ++i) {
      const int64_t row = valid(ids[i]) ? static_cast<int64_t>(ids[i]) : -1;
      if (row < 0 || row % threads != mine) continue;
      for (int64_t j = 0; j < width; ++j) to[row * width + j] += from[i * width + j];
    }
  }

 private:
  std::byte* obtain(int64_t bytes) override {
    constexpr int64_t kHugePage = 2 << 20;
    void* data = nullptr;
    if (bytes >= kHugePage && bytes > free_bytes()) return nullptr;
    if (posix_memalign(&data, bytes >= kHugePage ? kHugePage : kAlignment, bytes) != 0)
      return nullptr;
    if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
    return static_cast<std::byte*>(data);
  }

  void release(std::byte* data) override { free(data); }
};

}  // namespace

std::unique_ptr<Device> make_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace mini
