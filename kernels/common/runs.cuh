// Runs of contiguous memory, copied to shared memory in 16-byte words wherever they start and end.
#pragma once

#include <type_traits>

#include "async_copy.cuh"
#include "cluster.cuh"
#include "team.cuh"

namespace kg {

constexpr int kLineBytes = 128;

__device__ inline uint8_t* dynamic_shared() {
  extern __shared__ __align__(kLineBytes) uint8_t bytes[];
  return bytes;
}

// The shared memory for a run that may start anywhere in a line.
__host__ __device__ constexpr int room_for_run(int bytes) {
  return round_up(bytes, kLineBytes) + kLineBytes;
}

// Where a run's first element lies in a `room` that starts a line. It keeps its place in the line,
// since a copy that is shifted reads L2 twice.
template <typename T>
__device__ T* place_of_run(void* room, const T* first) {
  return reinterpret_cast<T*>(static_cast<char*>(room) +
                              reinterpret_cast<uintptr_t>(first) % kLineBytes);
}

// Starts the block's copy of a run, and returns where its first element will lie. The first word is
// read whole, and nothing past the end.
template <typename T>
__device__ T* start_run(void* room, const T* from, int count) {
  T* held = place_of_run(room, from);
  int in_words = 0;
#if KG_TENSOR_CORES
  const int start = reinterpret_cast<uintptr_t>(from) % kLineBytes, step = 16 * blockDim.x;
  const int end = (start + count * int(sizeof(T))) / 16 * 16;
  in_words = max(end - start, 0) / sizeof(T);
  const auto start_at = [&](int at) {
    start_word(shared_address(room) + at, reinterpret_cast<const char*>(from) - start + at, 16);
  };
  int at = 16 * threadIdx.x + (threadIdx.x < start / 16 ? step : 0);
#pragma unroll 1
  for (; at + 3 * step < end; at += 4 * step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) start_at(at + i * step);
  }
#pragma unroll 1
  for (; at < end; at += step) start_at(at);
#endif
#pragma unroll 1
  for (int i = in_words + threadIdx.x; i < count; i += blockDim.x) {
    if constexpr (std::is_same_v<T, float>) {
      start_copy<4>(held + i, from + i, true);
    } else {
      held[i] = from[i];
    }
  }
  return held;
}

// All threads of the block must call it together.
__device__ inline void finish_runs() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}

// Writes out a run that lies at `place_of_run`. All threads of the block must call it together.
template <typename T>
__device__ void store_run(T* to, const T* held, int count) {
  constexpr int kSize = 16 / sizeof(T);
  const int start = reinterpret_cast<uintptr_t>(to) % kLineBytes / sizeof(T);
  const int head = min(-start & (kSize - 1), count), end = count - (count - head) % kSize;
  const int step = kSize * blockDim.x, first = kSize * threadIdx.x - start;
  __syncthreads();
#pragma unroll 4
  for (int i = first < 0 ? first + step : first; i < end; i += step) {
    *reinterpret_cast<uint4*>(to + i) = *reinterpret_cast<const uint4*>(held + i);
  }
  const int odd = threadIdx.x < head ? threadIdx.x : threadIdx.x - head + end;
  if (odd < count) to[odd] = held[odd];
}

}  // namespace kg
