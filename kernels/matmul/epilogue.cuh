// Writes 16 rows of sums, which a warp holds as the tensor cores leave them: in each eight columns,
// lane l has two neighbours from column l % 4 × 2 on, in row l / 4 and in the row eight below it.
#pragma once

#include "../common/cluster.cuh"
#include "../common/team.cuh"
#include "swizzle.cuh"
#include "tile_order.cuh"

namespace kg::matmul {

// A warp's 16-bit results leave through a swizzled box of its rows in shared memory.
constexpr int kWarpRows = 16, kBoxBytes = kWarpRows * kRowBytes;

// Whether the result and the bias can move 16 bytes at a time.
inline bool writes_words(const Product& p) {
  return p.out_row_stride % 8 == 0 && (!p.bias || (p.bias_stride == 1 && is_aligned(p.bias)));
}

template <typename T>
__device__ T add(T a, T b) {
  return a + b;
}

template <typename T>
__device__ uint4 add(uint4 a, uint4 b) {
  const auto pair = [](uint32_t x, uint32_t y) {
    const Pair<T> sum = reinterpret_cast<Pair<T>&>(x) + reinterpret_cast<Pair<T>&>(y);
    return reinterpret_cast<const uint32_t&>(sum);
  };
  return {pair(a.x, b.x), pair(a.y, b.y), pair(a.z, b.z), pair(a.w, b.w)};
}

// Stores the `square`th 16×16 values of a box.
__device__ inline void store_square(uint8_t* box, int square, const uint32_t (&pairs)[4]) {
  const int lane = threadIdx.x % kWarp;
#if __CUDA_ARCH__ >= 900
  const uint32_t address = shared_address(box) + swizzled(lane % 16, 2 * square + lane / 16);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint8_t* word = box + swizzled(lane / 4 + i % 2 * 8, 2 * square + i / 2);
    reinterpret_cast<uint32_t*>(word)[lane % 4] = pairs[i];
  }
#endif
}

// Adds the bias to a box of rounded results and copies it to memory, kWidth elements to a lane.
// A TMA store would save about 1% on large products, but compute-sanitizer's initcheck does not see
// one, and reports every later read of the result.
template <typename T, int kWidth, int kCols>
__device__ void copy_box(const Product& p, Corner corner, const uint8_t* box) {
  using Bits = std::conditional_t<kWidth == 1, T, uint4>;
  constexpr int kAcross = kCols / kWidth < kWarp ? kCols / kWidth : kWarp, kDown = kWarp / kAcross;
  const int lane = threadIdx.x % kWarp;
  const int rows = p.a.lines - corner.row, cols = p.b.lines - corner.col;
  T* out = row_of_result<T>(p, corner) + corner.col;
#pragma unroll
  for (int first = 0; first < kCols; first += kAcross * kWidth) {
    const int col = first + lane % kAcross * kWidth;
    if (col >= cols) continue;
    const T* from = static_cast<const T*>(p.bias) + (corner.col + col) * p.bias_stride;
    const Bits bias = p.bias ? *reinterpret_cast<const Bits*>(from) : Bits{};
#pragma unroll 4
    for (int pass = 0; pass < kWarpRows / kDown; ++pass) {
      const int row = pass * kDown + lane / kAcross;
      const Bits value =
          *reinterpret_cast<const Bits*>(box + row * kRowBytes + (2 * col ^ row % 8 * 16));
      if (row >= rows) continue;
      *reinterpret_cast<Bits*>(out + row * p.out_row_stride + col) =
          p.bias ? add<T>(value, bias) : value;
    }
  }
}

// Rounds and writes the columns from kFirst on. `corner` is that of the warp's rows.
template <typename T, int kCols, int kFirst = 0>
__device__ __forceinline__ void write_rounded(const Product& p, bool in_words, Corner corner,
                                              uint8_t* box, const float (&sums)[kCols / 2]) {
  constexpr int kLeft = kCols - kFirst, kBoxCols = kLeft >= 64 ? 64 : kLeft >= 32 ? 32 : 16;
  uint32_t pairs[kBoxCols / 16][4];
#pragma unroll
  for (int i = 0; i < kBoxCols / 4; ++i) {
    const float* two = &sums[kFirst / 2 + 2 * i];
    pairs[i / 4][i % 4] = round_pair<T>(scaled(p, two[0]), scaled(p, two[1]));
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kBoxCols / 16; ++i) store_square(box, i, pairs[i]);
  __syncwarp();
  in_words ? copy_box<T, 8, kBoxCols>(p, corner, box) : copy_box<T, 1, kBoxCols>(p, corner, box);
  if constexpr (kLeft > kBoxCols) {
    corner.col += kBoxCols;
    write_rounded<T, kCols, kFirst + kBoxCols>(p, in_words, corner, box, sums);
  }
}

// Writes a float32 result straight from the registers. It has no bias.
template <int kCols>
__device__ __forceinline__ void write_floats(const Product& p, Corner corner,
                                             const float (&sums)[kCols / 2]) {
  const int lane = threadIdx.x % kWarp, col = corner.col + lane % 4 * 2, left = p.b.lines - col;
  const bool in_pairs = p.out_row_stride % 2 == 0;
  corner.row += lane / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half, corner.row += 8) {
    if (corner.row >= p.a.lines) return;
    float* out = row_of_result<float>(p, corner) + col;
#pragma unroll
    for (int i = 0; i < kCols; i += 8) {
      const float2 pair{scaled(p, sums[i / 2 + 2 * half]), scaled(p, sums[i / 2 + 2 * half + 1])};
      if (in_pairs && i < left) *reinterpret_cast<float2*>(out + i) = pair;
      if (!in_pairs && i < left) out[i] = pair.x;
      if (!in_pairs && i + 1 < left) out[i + 1] = pair.y;
    }
  }
}

}  // namespace kg::matmul
