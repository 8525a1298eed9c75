// Rows of up to 512 elements that are not whole words. A block copies many of them through shared
// memory, so that global memory moves in aligned words and bounds the speed.
//
// A lane takes every `lanes`-th element of a row, and keeps those columns' weights in registers.

#include "../common/element.cuh"
#include "../common/runs.cuh"
#include "moments.cuh"

namespace kg::norm {
namespace {

constexpr int kThreads = 128, kTileBytes = 24 << 10, kMostSlots = kLongestShortRow / kWarp;

struct Plan {
  int lanes;
  int apart;  // the rows between the teams of a warp, so that they read different banks
  int rows;   // of a block
};

// Each lane has kSlots elements of a row, or up to two fewer.
template <typename T, int kLanes, int kSlots>
__device__ void normalise_tile(const Rows& rows, const Plan& plan, T* tile, int count) {
  const int cols = rows.cols, lane = threadIdx.x % kLanes;
  const auto for_each_slot = [&](auto f) {
#pragma unroll
    for (int n = 0; n < kSlots; ++n) {
      if (n < kSlots - 2 || n * kLanes < cols - lane) f(n);
    }
  };
  const auto read = [&](float (&values)[kSlots], const void* vector, float otherwise) {
    const T* own = static_cast<const T*>(vector) + lane;
    for_each_slot([&](int n) { values[n] = vector ? float(__ldg(own + n * kLanes)) : otherwise; });
  };
  float weights[kSlots], biases[kSlots];
  read(weights, rows.weight, 1.0f), read(biases, rows.bias, -0.0f);
  finish_runs();

  const int own = threadIdx.x % kWarp / kLanes * plan.apart;
#pragma unroll 1
  for (int step = threadIdx.x / kWarp;; step += kThreads / kWarp) {
    const int first = (step & -plan.apart) * (kWarp / kLanes) + (step & (plan.apart - 1));
    if (first >= count) break;
    const int row = first + own;
    T* at = tile + row * cols + lane;
    float x[kSlots] = {};
    if (row < count) for_each_slot([&](int n) { x[n] = at[n * kLanes]; });
    const auto for_each = [&](auto f) { for_each_slot([&](int n) { f(x[n], n % 2); }); };
    const Moments moments = moments_of(for_each, cols, kLanes, rows.centred);
    if (row >= count) continue;
    const float rstd = finish_row(rows, int64_t{blockIdx.x} * plan.rows + row, moments, lane == 0);
    for_each_slot(
        [&](int n) { at[n * kLanes] = fmaf((x[n] - moments.x) * rstd, weights[n], biases[n]); });
  }
}

// Takes the fewest lanes that hold a row, and then the fewest slots.
template <typename T, int kLanes = 1, int kSlots = 2>
__device__ void with_enough_slots(const Rows& rows, const Plan& plan, T* tile, int count) {
  constexpr int kFewest = kMostSlots / 2 + 2;  // of several lanes
  if constexpr (kLanes < kWarp && kSlots == (kLanes > 1 ? kFewest : 2)) {
    if (plan.lanes > kLanes)
      return with_enough_slots<T, 2 * kLanes, kFewest>(rows, plan, tile, count);
  }
  if constexpr (kSlots < kMostSlots) {
    if (int(rows.cols) > kSlots * kLanes)
      return with_enough_slots<T, kLanes, kSlots + 2>(rows, plan, tile, count);
  }
  normalise_tile<T, kLanes, kSlots>(rows, plan, tile, count);
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 6)
    normalise_short_rows(const __grid_constant__ Rows rows, const __grid_constant__ Plan plan) {
  const int64_t row = int64_t{blockIdx.x} * plan.rows, first = row * rows.cols;
  const int count = min(rows.count - row, int64_t{plan.rows}), size = count * rows.cols;
  T* tile = start_run(dynamic_shared(), static_cast<const T*>(rows.data) + first, size);
  with_enough_slots(rows, plan, tile, count);
  store_run(static_cast<T*>(rows.out) + first, tile, size);
}

}  // namespace

void normalise_short(const Rows& rows, Stream stream) {
  const int cols = rows.cols, row_bytes = cols * bytes_of(rows.dtype);
  const int lanes = power_of_two(ceil_div(cols, kMostSlots), kWarp);
  const int apart = lanes < kWarp / 2 ? max(lanes / (cols & -cols), 1) : 1;
  // More rows fill a tile, while that leaves the GPU enough blocks.
  const int fewest = max(kThreads, kWarp * apart) / lanes;
  const int64_t filling = min(int64_t{kTileBytes / row_bytes}, rows.count / (8 * sm_count()));
  const Plan plan{lanes, apart, max(int(filling) / fewest, 1) * fewest};
  Grid grid{ceil_div(rows.count, plan.rows), kThreads, stream};
  grid.shared_bytes = room_for_run(plan.rows * row_bytes);
  with_element(rows.dtype,
               [&]<typename T>(T) { launch(normalise_short_rows<T>, grid, rows, plan); });
}

}  // namespace kg::norm
