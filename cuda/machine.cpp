#include "cuda/machine.h"

#include <cublasLt.h>
#include <cudnn.h>

#include <mutex>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/net/registry.h"
#include "cuda/status.h"

namespace mini::cuda {
namespace {

Version cuda_version(int number) { return {number / 1000, number % 1000 / 10}; }

}  // namespace

Versions read_versions() {
  int driver = 0;
  int runtime = CUDART_VERSION;
  cudaDriverGetVersion(&driver);
  cudaRuntimeGetVersion(&runtime);
  const auto cudnn = static_cast<int>(cudnnGetVersion());
  const auto cublas = static_cast<int>(cublasLtGetVersion());
  return {.driver = cuda_version(driver),
          .libraries = {{"CUDA", cuda_version(CUDART_VERSION), cuda_version(runtime)},
                        {"cuDNN", {CUDNN_MAJOR, CUDNN_MINOR}, {cudnn / 10000, cudnn % 10000 / 100}},
                        {"cuBLAS",
                         {CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR},
                         {cublas / 10000, cublas % 10000 / 100}}}};
}

int count_devices() {
  const std::vector<Report> warnings = judge(read_versions());
  static std::once_flag once;
  std::call_once(once, [&] {
    for (const Report& warning : warnings) log_warning(warning);
  });
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  const bool absent =
      status == cudaSuccess || status == cudaErrorNoDevice || status == cudaErrorStubLibrary;
  throw Error({.code = absent ? Code::no_device : Code::version_mismatch,
               .message = absent ? "the driver shows no GPU"
                                 : cat("the driver does not start: ", cudaGetErrorString(status)),
               .help = absent
                           ? "check nvidia-smi and CUDA_VISIBLE_DEVICES, or pass --device cpu"
                           : "check nvidia-smi; after an update of the driver, restart the machine",
               .because = describe(read_versions())});
}

void check_architectures(int ordinal) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, ordinal));
  std::set<std::string> tried;
  for (const auto& [name, type] : layer_types()) {
    if (!type.gpu_code || !tried.insert(type.plugin).second) continue;
    const auto status = static_cast<cudaError_t>(type.gpu_code->try_launch());
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion ||
        status == cudaErrorInvalidDeviceFunction) {
      throw Error(arch_mismatch(type.plugin, type.gpu_code->architectures, card.name,
                                10 * card.major + card.minor));
    }
    check(status);
  }
}

}  // namespace mini::cuda
