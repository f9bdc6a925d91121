#include "cuda/status.h"

#include "core/base/error.h"
#include "core/base/text.h"
#include "cuda/machine.h"

namespace mini::cuda {

static_assert(cudaErrorDevicesUnavailable == 46 && cudaErrorECCUncorrectable == 214 &&
                  cudaErrorNvlinkUncorrectable == 220 && cudaErrorLaunchTimeout == 702 &&
                  cudaErrorMpsConnectionFailed == 805 && cudaErrorMpsClientTerminated == 810,
              "advice_for_card() has these numbers");

void fail(cudaError_t status) {
  cudaGetLastError();  // so that a later call is not blamed, if the context has survived
  Report report{.code = Code::device_fault,
                .message = cat("CUDA reports ", cudaGetErrorString(status), " (",
                               cudaGetErrorName(status), ')'),
                .help =
                    "a raw kernel's wild access is the usual cause, and a View in place of its "
                    "pointer checks each one; --mode debug names the step",
                .because = describe(read_versions())};
  if (status == cudaErrorMemoryAllocation) {
    report.code = Code::out_of_memory;
    report.help = "lower batch_size and raise iter_size, or stop other programs that use the GPU";
  } else if (status == cudaErrorNoKernelImageForDevice ||
             status == cudaErrorUnsupportedPtxVersion) {
    report.code = Code::arch_mismatch;
    report.help = "build this code again on this machine with -DCMAKE_CUDA_ARCHITECTURES=native";
  } else if (const std::string advice = advice_for_card(status); !advice.empty()) {
    report.help = advice;
  } else if (status == cudaErrorInvalidConfiguration || status == cudaErrorLaunchOutOfResources) {
    report.help =
        "a block takes at most 1024 threads, fewer if they need many registers, and a grid needs "
        "at least one block";
  } else if (status == cudaErrorMisalignedAddress) {
    report.help =
        "a float4 must lie at a multiple of 16 bytes, and a row does only if its length is a "
        "multiple of 4";
  } else if (status >= cudaErrorStreamCaptureUnsupported && status <= cudaErrorCapturedEvent) {
    report = {.code = Code::not_replayable,
              .message = "the layer waits for the GPU or allocates, which a recording cannot hold",
              .help =
                  "only enqueue work on r.stream(): keep scalars on the device, where Caffe "
                  "copied them to the host, and take memory from r.temporary()",
              .because = report.message};
  }
  throw Error(report);
}

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return OwnedStream(stream);
}

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags));
  return OwnedEvent(event);
}

}  // namespace mini::cuda
