#include "core/engine/host_step.h"

#include "core/device/cpu/cpu_device.h"

namespace mini {

void run_on_host(const StepContext& on_gpu, int64_t red_zone,
                 const std::function<void(Run&)>& body) {
  Device& gpu = on_gpu.device;
  const std::unique_ptr<Device> cpu = make_cpu_device();
  PassState state;
  gpu.copy(&state, on_gpu.state, sizeof(state));

  // Outputs travel both ways, and red zones with them: debug mode then sees what it would on a CPU.
  std::vector<Memory> copies;
  std::vector<Tensor> tensors;
  for (const Tensor& tensor : on_gpu.tensors) {
    const int64_t bytes = tensor.format().bytes() + 2 * red_zone;
    std::byte* copy = copies.emplace_back(cpu->allocate(bytes)).get();
    gpu.copy(copy, static_cast<std::byte*>(tensor.raw()) - red_zone, bytes);
    tensors.emplace_back(copy + red_zone, tensor.format(), DeviceKind::cpu,
                         Tensor::Reporter{&state.pending.miss.word, tensor.reporter().tag},
                         tensor.wanted());
  }

  std::vector<Memory> owned;
  StepContext context{*cpu,    nullptr, on_gpu.step,   on_gpu.step_number,
                      tensors, &state,  on_gpu.random, owned};
  Run run(context);
  body(run);

  for (size_t i = 0; i < tensors.size(); ++i) {
    if (on_gpu.step.arguments[i].access == Access::read && red_zone == 0) continue;
    const Tensor& tensor = on_gpu.tensors[i];
    gpu.copy(static_cast<std::byte*>(tensor.raw()) - red_zone, copies[i].get(),
             tensor.format().bytes() + 2 * red_zone);
  }
  gpu.copy(on_gpu.state, &state, sizeof(state));
}

}  // namespace mini
