// Balanced trees: neighbours first, then neighbouring pairs, and so on.
#pragma once

#include "team.cuh"

namespace kg {

template <int N>
__device__ float tree_of_values(const float* values) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    return tree_of_values<N / 2>(values) + tree_of_values<N / 2>(values + N / 2);
  }
}

// Calls `f(i, i ^ turn)` wherever the second is below `count`. A tree over i has the same bits for
// any turn, so lanes can take different ones, and read different banks of shared memory.
template <int N, typename F>
__device__ __forceinline__ void for_each_turned(int count, int turn, F f) {
  if (count >= N) {
#pragma unroll
    for (int i = 0; i < N; ++i) f(i, i ^ turn);
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (turn == 0 && i >= count) break;
    if ((i ^ turn) < count) f(i, i ^ turn);
  }
}

// The tree over the first `count` of 32 values, which lie `pitch` apart.
template <typename T>
__device__ __forceinline__ float tree_in_memory(const T* first, int pitch, int count, int turn) {
  float groups[4] = {};
#pragma unroll
  for (int group = 0; group < 4; ++group) {
    const int start = 8 * group ^ turn / 8 * 8;
    if (turn == 0 && start >= count) break;
    float values[8] = {};
    for_each_turned<8>(count - start, turn % 8,
                       [&](int i, int at) { values[i] = float(first[(start + at) * pitch]); });
    groups[group] = tree_of_values<8>(values);
  }
  return tree_of_values<4>(groups);
}

// As `across_lanes`, for groups of `lanes` neighbours where that is known only at run time.
template <typename Op>
__device__ float tree_of_lanes(float value, Op op, int lanes, int low = 1) {
#pragma unroll
  for (int apart = low; apart < kWarp; apart *= 2) {
    if (apart < lanes) value = op(value, __shfl_xor_sync(kAllLanes, value, apart));
  }
  return value;
}

// For values of which lane l holds number i × lanes + l in `values[i]`. Every lane gets the sum.
template <int N>
__device__ float tree_of_interleaved(float (&values)[N], int lanes) {
  if (lanes < N) {
#pragma unroll
    for (float& value : values) value = tree_of_lanes(value, Add{}, min(lanes, N / 2));
    return tree_of_values<N>(values);
  }
  // Two lanes share out their values as they add them, which saves most of the shuffles.
#pragma unroll
  for (int apart = 1; apart < N; apart *= 2) {
    const bool second = threadIdx.x & apart;
#pragma unroll
    for (int i = 0; i < N; i += 2 * apart) {
      const float kept = second ? values[i + apart] : values[i];
      const float given = second ? values[i] : values[i + apart];
      values[i] = kept + __shfl_xor_sync(kAllLanes, given, apart);
    }
  }
  return across_lanes(tree_of_lanes(values[0], Add{}, lanes, N), Add{}, 1, N);
}

}  // namespace kg
