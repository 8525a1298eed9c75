// The second pass of a sum over rows: adds the blocks' partial sums in a fixed order, which
// atomics would not. Latency bounds it, so a thread reads few rows, and all at once.
#pragma once

#include "team.cuh"

namespace kg {

constexpr int kColumnSumThreads = 512, kColumnSumLoads = 8;

// A block takes `width` columns, a power of two.
static __global__ void __launch_bounds__(kColumnSumThreads, 2)
    column_sum(const double* partials, int64_t rows, int64_t cols, int width, float* sums) {
  __shared__ double by_thread[kColumnSumThreads];
  const int64_t col = int64_t{blockIdx.x} * width + threadIdx.x % width;
  const int down = kColumnSumThreads / width;
  wait_for_previous_kernel();
  double sum = 0;
  for (int64_t row = threadIdx.x / width; row < rows && col < cols; row += kColumnSumLoads * down) {
    double values[kColumnSumLoads];  // read without a test, so that the waits overlap
#pragma unroll
    for (int i = 0; i < kColumnSumLoads; ++i)
      values[i] = partials[min(row + i * down, rows - 1) * cols + col];
#pragma unroll
    for (int i = 0; i < kColumnSumLoads; ++i) sum += row + i * down < rows ? values[i] : 0;
  }
  by_thread[threadIdx.x] = across_lanes(sum, Add{}, width);
  __syncthreads();
  if (threadIdx.x >= width || col >= cols) return;
  sum = 0;
  for (int i = threadIdx.x; i < kColumnSumThreads; i += max(width, kWarp)) sum += by_thread[i];
  sums[col] = static_cast<float>(sum);
}

inline void launch_column_sum(const double* partials, int64_t rows, int64_t cols, float* sums,
                              Stream stream) {
  const int down = power_of_two(ceil_div(rows, kColumnSumLoads), kColumnSumThreads / 2);
  const int width = min(kColumnSumThreads / down, power_of_two(cols, kColumnSumThreads));
  const Grid grid{ceil_div(cols, width), kColumnSumThreads, stream, /*early=*/true};
  launch(column_sum, grid, partials, rows, cols, width, sums);
}

}  // namespace kg
