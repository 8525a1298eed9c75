// A team is the threads that share a row: a power of two of lanes in a warp, or one whole block.
#pragma once

#include "launch.cuh"

namespace kg {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

struct Add {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Combines, in a fixed order, the lanes whose numbers differ in the bits from `low` up to `high`.
template <typename T, typename Op>
__device__ T across_lanes(T value, Op op, int low = 1, int high = kWarp) {
#pragma unroll
  for (int offset = low; offset < high; offset *= 2) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, offset));
  }
  return value;
}

struct Team {
  int size;
  int lane;

  __device__ explicit Team(int size) : size(size), lane(threadIdx.x & (size - 1)) {}

  // This team's number in the grid.
  __device__ int64_t index() const {
    return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(size) - 1);
  }

  // Gives every member the same bits. All threads of the block must call it together.
  template <typename T, int N, typename Op>
  __device__ void reduce(T (&values)[N], Op op) const {
    butterfly(values, op, min(size, kWarp));
    if (size <= kWarp) return;
    __shared__ T by_warp[N][kWarp];
    const int warps = size / kWarp;
    if (lane % kWarp == 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) by_warp[i][lane / kWarp] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = by_warp[i][lane & (warps - 1)];
    __syncthreads();
    butterfly(values, op, warps);
  }

  template <typename T, typename Op>
  __device__ T combine(T value, Op op) const {
    T values[] = {value};
    reduce(values, op);
    return values[0];
  }

 private:
  template <typename T, int N, typename Op>
  __device__ static void butterfly(T (&values)[N], Op op, int width) {
#pragma unroll 1
    for (int offset = 1; offset < width; offset *= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[i] = op(values[i], __shfl_xor_sync(kAllLanes, values[i], offset));
      }
    }
  }
};

// A team for rows of `cols` columns, four to a thread. It grows past a warp only while `teams`
// of them would leave the GPU short of threads.
inline int team_size(int64_t teams, int64_t cols, int smallest, int largest) {
  const int64_t plenty = int64_t{sm_count()} * 2048;
  int size = smallest;
  while (size < largest && 4 * size < cols && (size < kWarp || teams * size < plenty)) size *= 2;
  return size;
}

inline Grid team_grid(int64_t teams, int size, Stream stream) {
  const int threads = size > kWarp ? size : 128;
  return {ceil_div(teams, threads / size), threads, stream};
}

}  // namespace kg
