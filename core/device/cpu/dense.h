// Products and convolutions in f32, on all cores. The work is cut by sizes alone, so the result
// does not depend on the number of threads.
#pragma once

#include "core/device/convolution.h"
#include "core/net/run.h"

namespace mini::cpu {

struct Matrix {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;  // between rows

  Matrix block(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    return {data + row * stride + column, row_count, column_count, stride};
  }
};

// c = a b, or c += a b, on the calling thread.
void gemm(const Matrix& c, const Matrix& a, bool transpose_a, const Matrix& b, bool transpose_b,
          bool add = false);
void gemm_avx512(const Matrix& c, const Matrix& a, bool transpose_a, const Matrix& b,
                 bool transpose_b, bool add);  // which gemm() calls where it can

// Adds bias, which may be null, to each row, and then takes the ReLU if asked.
void finish_rows(const Matrix& c, const float* bias, bool relu);

void multiply(const Product& product, Run& run);
void convolve(const Convolution& convolution, Run& run);

}  // namespace mini::cpu
