// gemm() through Eigen, in the instruction set of the file that includes this.
#pragma once

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "core/device/cpu/dense.h"

namespace mini::cpu {

static inline void eigen_gemm(const Matrix& c, const Matrix& a, bool transpose_a, const Matrix& b,
                              bool transpose_b, bool add) {
  const auto mapped = [](const Matrix& m) {
    using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<RowMajor, 0, Eigen::OuterStride<>>(m.data, m.rows, m.columns,
                                                         Eigen::OuterStride<>(m.stride));
  };
  auto out = mapped(c);
  if (!add) out.setZero();
  if (transpose_a && transpose_b) {
    out.noalias() += mapped(a).transpose() * mapped(b).transpose();
  } else if (transpose_a) {
    out.noalias() += mapped(a).transpose() * mapped(b);
  } else if (transpose_b) {
    out.noalias() += mapped(a) * mapped(b).transpose();
  } else {
    out.noalias() += mapped(a) * mapped(b);
  }
}

}  // namespace mini::cpu
