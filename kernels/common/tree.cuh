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
