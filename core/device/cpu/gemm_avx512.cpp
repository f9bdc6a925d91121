// The only file that is compiled for AVX-512; docs/performance.md has what that gains.
// Eigen gets another name here, or the linker might give these templates to a CPU without it.
#define Eigen EigenAvx512  // NOLINT(*-identifier-naming)
#include "core/device/cpu/eigen_gemm.h"

namespace mini::cpu {

void gemm_avx512(const Matrix& c, const Matrix& a, bool transpose_a, const Matrix& b,
                 bool transpose_b, bool add) {
  eigen_gemm(c, a, transpose_a, b, transpose_b, add);
}

}  // namespace mini::cpu
