#include <cublasLt.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "cuda/libraries.h"
#include "cuda/machine.h"

namespace mini::cuda {
namespace {

using cuda::check;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  check(cudaPeekAtLastError());
  throw Error(
      {.code = status == CUBLAS_STATUS_ALLOC_FAILED ? Code::out_of_memory : Code::device_fault,
       .message = cat("cuBLAS failed: ", cublasLtGetStatusString(status), " (",
                      cublasLtGetStatusName(status), ')'),
       .help = "check the GPU's free memory and run mini_check; then try --mode debug",
       .because = describe(read_versions())});
}

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

// cuBLAS is column-major, so it sees each of our matrices transposed, and computes c' = b' a'.
Layout layout_of(const Tensor& matrix, int64_t stride) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout,
                                   matrix.type() == Type::bf16   ? CUDA_R_16BF
                                   : matrix.type() == Type::fp16 ? CUDA_R_16F
                                                                 : CUDA_R_32F,
                                   matrix.dim(-1), matrix.dim(-2), matrix.dim(-1)));
  Layout owned(layout);
  if (matrix.shape().rank() == 2) return owned;
  const auto pairs = static_cast<int32_t>(matrix.dim(0));
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &pairs,
                                         sizeof(pairs)));
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                         &stride, sizeof(stride)));
  return owned;
}

struct Description {
  Description(const Product& p, bool fused, bool tf32)
      : a(layout_of(p.a, p.stride(1))),
        b(layout_of(p.b, p.stride(2))),
        c(layout_of(p.c, p.stride(0))) {
    cublasLtMatmulDesc_t made = nullptr;
    check(cublasLtMatmulDescCreate(&made, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                   CUDA_R_32F));
    operation.reset(made);
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (!fused) return;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, p.gelu   ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS
                                       : p.relu ? CUBLASLT_EPILOGUE_RELU_BIAS
                                                : CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias.raw());
    if (!p.gelu) return;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, p.c.raw());
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, p.c.dim(1));
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, const Value& value) const {
    check(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(value)));
  }

  Layout a, b, c;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
};

std::vector<cublasLtMatmulHeuristicResult_t> ask(cublasLtHandle_t handle, const Description& d,
                                                 std::string& refusals) {
  cublasLtMatmulPreference_t made = nullptr;
  check(cublasLtMatmulPreferenceCreate(&made));
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(made);
  const uint64_t workspace = 32 << 20;  // what NVIDIA advises for Hopper
  check(cublasLtMatmulPreferenceSetAttribute(made, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &workspace, sizeof(workspace)));
  // Split sums are then added in f32 and in a fixed order.
  const uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  check(cublasLtMatmulPreferenceSetAttribute(made, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                             &reduction, sizeof(reduction)));
  std::vector<cublasLtMatmulHeuristicResult_t> found(12);
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, d.operation.get(), d.b.get(), d.a.get(), d.c.get(), d.c.get(), made,
      static_cast<int>(found.size()), found.data(), &count);
  if (status != CUBLAS_STATUS_SUCCESS)
    refusals = cat("cuBLAS says: ", cublasLtGetStatusString(status));
  found.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
  return found;
}

std::string name_of(const cublasLtMatmulAlgo_t& algorithm) {
  std::string name = "algorithm";
  for (const auto attribute :
       {CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_SPLITK_NUM}) {
    int32_t value = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof(value),
                                               nullptr));
    name += cat(' ', value);
  }
  return name;
}

Candidates suggest(cublasLtHandle_t handle, cudaStream_t stream,
                   const std::shared_ptr<Description>& d, bool fused, std::string& refusals) {
  const std::vector<cublasLtMatmulHeuristicResult_t> found = ask(handle, *d, refusals);
  const auto build = [=](int i) -> std::optional<Algorithm> {
    const cublasLtMatmulHeuristicResult_t guess = found[i];
    const auto launch = [=](const Operands& operands, void* workspace) {
      const float one = 1;
      const float added = operands.addend != nullptr ? 1 : 0;
      if (fused) d->set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
      const bool both = fused && operands.gelu != nullptr;
      if (both) d->set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, operands.out);
      void* out = both ? operands.gelu : operands.out;
      check(cublasLtMatmul(handle, d->operation.get(), &one, operands.b, d->b.get(), operands.a,
                           d->a.get(), &added, added != 0 ? operands.addend : out, d->c.get(), out,
                           d->c.get(), &guess.algo, workspace, guess.workspaceSize, stream));
    };
    return Algorithm{name_of(guess.algo), static_cast<int64_t>(guess.workspaceSize), launch};
  };
  return {static_cast<int>(found.size()), build};
}

}  // namespace

Problem Cublas::problem(const Product& p) {
  if (!handle_) {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle));
    handle_.reset(handle, cublasLtDestroy);
  }
  const bool tf32 = p.a.type() == Type::f32 && numerics_.tf32;
  return {
      .key = cat(tf32 ? "tf32 " : "", "product", p.addend ? " + addend" : "",
                 p.bias ? " + bias" : "", p.relu ? " + ReLU" : "", p.gelu ? " + GELU" : "", ": ",
                 p.a.format().str(), p.transpose_a ? " transposed" : "", " times ",
                 p.b.format().str(), p.transpose_b ? " transposed" : "", " to ", p.c.format().str(),
                 p.apart == Product().apart
                     ? ""
                     : ", apart by " + bracketed({p.apart.begin(), p.apart.end()})),
      .operands = {p.a.raw(), p.b.raw(), p.c.raw(), p.bias.raw(), p.addend.raw(), p.gelu.raw()},
      .out = p.c,
      .bias = p.bias,
      .relu = p.relu,
      .gelu = p.gelu,
      .largest = std::max({p.a.count(), p.b.count(), p.c.count()}),
      .candidates = [this, &p, tf32](bool fused, const std::shared_ptr<std::string>& refusals) {
        if (fused && p.gelu && p.c.dim(1) % 8 != 0) return Candidates{};
        return suggest(handle_.get(), stream_, std::make_shared<Description>(p, fused, tf32), fused,
                       *refusals);
      }};
}

}  // namespace mini::cuda
