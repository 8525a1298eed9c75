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

// The tree over the first `count` of 32 values, which lie `pitch` apart. It reads value i ^ turn in
// the place of value i. That gives the same bits for any turn, so lanes can take different ones,
// and read different banks of shared memory.
template <typename T>
__device__ __forceinline__ float tree_in_memory(const T* first, int pitch, int count, int turn) {
  const int span = min(1 << (32 - __clz(count - 1)), 32);
  turn &= span - 1;
  const int places = turn ? span : count;
  float groups[4] = {};
#pragma unroll
  for (int group = 0; group < 4 && 8 * group < places; ++group) {
    const int start = 8 * group ^ turn / 8 * 8;
    float values[8] = {};
    const auto read = [&](int i) { values[i] = float(first[(start + (i ^ turn % 8)) * pitch]); };
    if (start + 8 <= count) {
#pragma unroll
      for (int i = 0; i < 8; ++i) read(i);
    } else {
#pragma unroll
      for (int i = 0; i < 8 && 8 * group + i < places; ++i) {
        if (start + (i ^ turn % 8) < count) read(i);
      }
    }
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
