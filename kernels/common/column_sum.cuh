// The second pass of a sum over rows: adds the blocks' partial sums in a fixed order, which
// atomics would not.
#pragma once

#include "team.cuh"

namespace kg {

constexpr int kColumnSumWarps = 16;

static __global__ void __launch_bounds__(kColumnSumWarps* kWarp)
    column_sum(const double* partials, int64_t rows, int64_t cols, float* sums) {
  __shared__ double by_warp[kColumnSumWarps][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t col = int64_t{blockIdx.x} * kWarp + lane;
  wait_for_previous_kernel();
  double sum = 0;
  if (col < cols) {
#pragma unroll 4
    for (int64_t row = warp; row < rows; row += kColumnSumWarps) sum += partials[row * cols + col];
  }
  by_warp[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || col >= cols) return;
  for (int other = 1; other < kColumnSumWarps; ++other) sum += by_warp[other][lane];
  sums[col] = static_cast<float>(sum);
}

inline void launch_column_sum(const double* partials, int64_t rows, int64_t cols, float* sums,
                              Stream stream) {
  const Grid grid{ceil_div(cols, kWarp), kColumnSumWarps * kWarp, stream, /*early=*/true};
  launch(column_sum, grid, partials, rows, cols, sums);
}

}  // namespace kg
