#include <nvtx3/nvToolsExt.h>

#include "core/base/error.h"
#include "core/base/host.h"
#include "core/base/text.h"
#include "cuda/formulas.h"
#include "cuda/graph.h"
#include "cuda/grouped.h"
#include "cuda/kernels.h"
#include "cuda/libraries.h"
#include "cuda/machine.h"
#include "cuda/nccl.h"
#include "cuda/sanitizer.h"
#include "cuda/vetting.h"

namespace mini::cuda {
namespace {

class GpuEvent : public Event {
 public:
  GpuEvent(cudaStream_t stream, const NcclWatch& nccl) : stream_(stream), nccl_(nccl) {}
  void record() override { check(cudaEventRecord(event_.get(), stream_)); }
  void wait() override {
    watch_nccl(nccl_, [&] { return cudaEventQuery(event_.get()); });
    check(cudaEventSynchronize(event_.get()));
  }

 private:
  cudaStream_t stream_;
  const NcclWatch& nccl_;
  OwnedEvent event_ = make_event(cudaEventDisableTiming);
};

cudaDeviceProp select_card(int ordinal) {
  check(cudaSetDevice(ordinal));
  check_architectures(ordinal);
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, ordinal));
  return card;
}

class GpuDevice : public Device {
 public:
  explicit GpuDevice(int ordinal) : ordinal_(ordinal), card_(select_card(ordinal)) {}

  std::shared_ptr<void> enter() const override {
    int before = 0;
    check(cudaGetDevice(&before));
    if (before == ordinal_) return nullptr;
    check(cudaSetDevice(ordinal_));
    return {nullptr, [before](void* /*nothing*/) { cudaSetDevice(before); }};
  }

  DeviceKind kind() const override { return DeviceKind::gpu; }
  std::optional<int> gpu() const override { return ordinal_; }
  std::string name() const override { return cat("GPU ", ordinal_, " (", card_.name, ')'); }
  std::string versions() const override { return describe(read_versions()); }
  std::string shared_versions() const override {
    return cat(describe(read_versions().libraries), ", ", nccl_version());
  }
  bool has_tf32() const override { return card_.major >= 8; }
  void* stream() const override { return stream_.get(); }

  int64_t free_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  Memory allocate_pinned(int64_t bytes) override {
    void* data = nullptr;
    check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped));
    return {static_cast<std::byte*>(data), [](std::byte* old) { cudaFreeHost(old); }};
  }

  std::string foreign_home(const void* pointer) const override {
    cudaPointerAttributes found{};
    check(cudaPointerGetAttributes(&found, pointer));
    const std::optional<int> gpu =
        found.type == cudaMemoryTypeDevice ? std::optional(found.device) : std::nullopt;
    return foreign_place({.pageable = found.type == cudaMemoryTypeUnregistered, .gpu = gpu},
                         ordinal_);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (vetting_.holds_back()) return vetting_.let_pass([&] { copy(to, from, bytes); });
    // A copy to pageable memory waits inside the call, where no failed link can be noticed.
    watch_nccl(nccl_, [&] { return cudaStreamQuery(stream_.get()); });
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()));
    wait();
  }

  void send(void* to, const void* from, int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, side_stream_.get()));
    check(cudaEventRecord(sent_.get(), side_stream_.get()));
    check(cudaStreamWaitEvent(stream_.get(), sent_.get()));
  }

  void* sending_stream() const override { return side_stream_.get(); }
  void wait_for_sends() override { check(cudaStreamSynchronize(side_stream_.get())); }

  // Waits, since send() may be the next to write there.
  void set(void* data, uint8_t byte, int64_t bytes) override {
    if (vetting_.holds_back()) return vetting_.let_pass([&] { set(data, byte, bytes); });
    check(cudaMemsetAsync(data, byte, bytes, stream_.get()));
    wait();
  }

  void wait() override {
    watch_nccl(nccl_, [&] { return cudaStreamQuery(stream_.get()); });
    check(cudaStreamSynchronize(stream_.get()));
    check_launches();
  }

  void wait_for_strays() override {
    check(cudaStreamSynchronize(cudaStreamLegacy));
    check(cudaStreamSynchronize(cudaStreamPerThread));
  }

  // The last error is where a raw launch that was refused leaves its trace.
  void check_launches() const override { check(cudaGetLastError()); }

  std::unique_ptr<Event> make_event() override {
    return std::make_unique<GpuEvent>(stream_.get(), nccl_);
  }

  std::unique_ptr<Graph> capture(const std::vector<std::vector<int>>& after,
                                 const std::function<void(int)>& enqueue) override {
    return cuda::capture(stream_.get(), after, enqueue);
  }

  void vet(const std::function<void()>& enqueue) override { vetting_.run(enqueue); }

  bool is_sanitized() const override { return Sanitizer::is_present(); }
  std::shared_ptr<void> confine(std::span<std::byte> arena,
                                const std::vector<Tensor>& open) override {
    return sanitizer_.confine(arena, open);
  }

  // As NCCL tells cards apart. The slices of a divided card have a UUID each, and one bus id.
  std::string collective_address() const override {
    if (!has_nccl()) return "";
    return cat(host_name(), ' ', card_.pciDomainID, ':', card_.pciBusID, ':', card_.pciDeviceID);
  }
  std::unique_ptr<Collective> connect(Ranks& ranks) override {
    return connect_nccl(ranks, stream_.get(), numerics.deterministic, nccl_);
  }

  std::shared_ptr<void> name_work(const std::string& name) override {
    nvtxRangePushA(name.c_str());
    return {nullptr, [](void* /*nothing*/) { nvtxRangePop(); }};
  }

  void prepare(const std::vector<const Step*>& steps) override { formulas_.prepare(steps); }

  void compute(const StepContext& context) override {
    vetting_.let_pass([&] { formulas_.launch(context); });
  }

  void convolve(const Convolution& convolution, Run& run) override {
    Problem problem = cudnn_.problem(convolution);
    offer_grouped(problem, convolution, card_, stream_.get());
    vetting_.let_pass([&] { tuner_.run(problem, run); });
  }
  void multiply(const Product& product, Run& run) override {
    vetting_.let_pass([&] { tuner_.run(cublas_.problem(product), run); });
  }
  bool can_attend(const Attending& attending, Run& run) override {
    return cudnn_.can_attend(attending, run);
  }
  void attend(const Attending& attending, Run& run) override { cudnn_.attend(attending, run); }
  void scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows,
                   Run& run) override {
    cuda::scatter_add(out, indices, rows, numerics.deterministic, run);
  }

 private:
  std::byte* obtain(int64_t bytes) override {
    void* data = nullptr;
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (status != cudaErrorMemoryAllocation) check(status);
    cudaGetLastError();
    return static_cast<std::byte*>(data);
  }

  void release(std::byte* data) override {
    sanitizer_.forget(data);
    cudaFree(data);
  }

  int ordinal_;
  cudaDeviceProp card_;
  NcclWatch nccl_;
  OwnedStream stream_ = make_stream();
  OwnedStream side_stream_ = make_stream();
  OwnedEvent sent_ = cuda::make_event(cudaEventDisableTiming);
  Sanitizer sanitizer_;
  Vetting vetting_{*this};
  Formulas formulas_{stream_.get(), card_};
  Cudnn cudnn_{stream_.get(), numerics};
  Cublas cublas_{stream_.get(), numerics};
  Tuner tuner_{stream_.get(), numerics, cat(card_.name, ", ", describe(read_versions()))};
};

[[maybe_unused]] const GpuBackend& kRegistered = gpu_backend() = {
    count_devices,
    [](int ordinal) -> std::unique_ptr<Device> { return std::make_unique<GpuDevice>(ordinal); }};

}  // namespace
}  // namespace mini::cuda
