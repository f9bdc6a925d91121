#include <algorithm>
#include <cstdlib>

#include "core/device/cpu/eigen_gemm.h"

namespace mini::cpu {
namespace {

bool uses_avx512() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && std::getenv("MINI_NO_AVX512") == nullptr;
#else
  return false;
#endif
}

Matrix matrix_of(const Tensor& tensor, int64_t offset = 0) {
  return {tensor.data<float>() + offset, tensor.dim(-2), tensor.dim(-1), tensor.dim(-1)};
}

void multiply_pairs(const Product& p) {
  const int64_t pairs = p.c.dim(0);
#pragma omp parallel for schedule(static) if (pairs > 1)
  for (int64_t i = 0; i < pairs; ++i) {
    gemm(matrix_of(p.c, i * p.stride(0)), matrix_of(p.a, i * p.stride(1)), p.transpose_a,
         matrix_of(p.b, i * p.stride(2)), p.transpose_b);
  }
}

}  // namespace

void gemm(const Matrix& c, const Matrix& a, bool transpose_a, const Matrix& b, bool transpose_b,
          bool add) {
  static const auto chosen = uses_avx512() ? gemm_avx512 : eigen_gemm;
  chosen(c, a, transpose_a, b, transpose_b, add);
}

void finish_rows(const Matrix& c, const float* bias, bool relu) {
  const int64_t columns = c.columns;
  for (int64_t i = 0; i < c.rows && (bias != nullptr || relu); ++i) {
    float* row = c.data + i * c.stride;
    if (bias != nullptr) std::transform(row, row + columns, bias, row, std::plus());
    if (relu) std::transform(row, row + columns, row, [](float x) { return rectify(x); });
  }
}

void multiply(const Product& p, Run& run) {
  if (p.c.shape().rank() == 3) return multiply_pairs(p);
  const Matrix a = matrix_of(p.a);
  const Matrix b = matrix_of(p.b);
  const Matrix c = matrix_of(p.c);
  const float* bias = p.bias ? p.bias.data<float>() : nullptr;
  const int64_t depth = p.transpose_a ? a.rows : a.columns;

  // Few results of many terms, as in a weights' gradient, are shared out as a convolution's are.
  if (p.transpose_a && !p.transpose_b && !p.bias && !p.addend && !p.relu &&
      depth > 4 * std::max(c.rows, c.columns)) {
    const ConvShape shape{.batch = depth, .in_channels = c.columns, .out_channels = c.rows};
    return convolve({Convolution::Result::w, shape, p.b, p.c, p.a}, run);
  }

  const int64_t height = ceil_div(c.rows, ceil_div(c.rows, 256));
  const int64_t width = round_up(ceil_div(c.columns, ceil_div(c.columns, 144)), 8);
  const int64_t across = ceil_div(c.columns, width);
  const int64_t tiles = ceil_div(c.rows, height) * across;
#pragma omp parallel for schedule(dynamic) if (tiles > 1)
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t i = tile / across * height;
    const int64_t j = tile % across * width;
    const Matrix out = c.block(i, std::min(height, c.rows - i), j, std::min(width, c.columns - j));
    for (int64_t row = 0; p.addend && row < out.rows; ++row) {
      std::copy_n(p.addend.data<float>() + (i + row) * c.stride + j, out.columns,
                  out.data + row * c.stride);
    }
    gemm(out, p.transpose_a ? a.block(0, depth, i, out.rows) : a.block(i, out.rows, 0, depth),
         p.transpose_a,
         p.transpose_b ? b.block(j, out.columns, 0, depth) : b.block(0, depth, j, out.columns),
         p.transpose_b, static_cast<bool>(p.addend));
    finish_rows(out, bias != nullptr ? bias + j : nullptr, p.relu);
  }
}

}  // namespace mini::cpu
