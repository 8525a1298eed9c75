// What the float32 kernels share: a lane's place in its warp, a part of K, the cost of a tile,
// and how a sum is finished.
#pragma once

#include "../common/element.cuh"
#include "../common/team.cuh"
#include "tile_order.cuh"

namespace kg::matmul {

constexpr int kLanesDown = 4, kLanesAcross = 8;

// Lanes 1 apart share a row and lanes 2 apart a column. Shared memory then serves a warp's 16-byte
// reads of either operand in two passes instead of four.
__device__ inline int lane_row() { return (threadIdx.x >> 1 & 1) | (threadIdx.x >> 3 & 2); }
__device__ inline int lane_col() { return (threadIdx.x & 1) | (threadIdx.x >> 1 & 6); }

// The first line of `x`, from the first step of the corner's part.
__device__ inline const float* part_of(const Product& p, const Operand& x, const Corner& corner) {
  return static_cast<const float*>(x.data) + corner.matrix * x.batch_stride +
         corner.part * p.part_depth * x.depth_stride;
}

// How fast a tile is, as fitted to timings on Hopper.
struct TileSpeed {
  int percent;  // of an SM's 128 multiply-adds a cycle
  // Up to three small blocks share an SM. One that is left alone takes this many percent longer.
  int alone;
};

// Starting and writing a tile cost as much as 32 steps along K.
inline float cycles_in_tiles(const Product& p, int rows, int cols, TileSpeed speed) {
  const int64_t waves = waves_of(p, rows, cols);
  const float tiles = waves + (waves % 3 == 1) * speed.alone / 100.0f;
  return tiles * (p.depth / p.parts + 32) * rows * cols / (1.28f * speed.percent);
}

// Without a bias it is -0, whose addition changes no bit.
template <typename Out>
__device__ float bias_of(const Product& p, int col) {
  const Out* bias = static_cast<const Out*>(p.bias);
  return bias && col < p.b.lines ? float(bias[col * p.bias_stride]) : -0.0f;
}

template <typename Out>
__device__ float finish(const Product& p, float sum, float bias) {
  return float(Out(scaled(p, sum))) + bias;
}

// Calls `f` with a value of the result's type. Beside tensor cores, only float32 comes this way.
template <typename F>
__device__ __forceinline__ void with_result_type(const Product& p, F f) {
#if KG_TENSOR_CORES
  f(float{});
#else
  with_element(p.out_dtype, f);
#endif
}

}  // namespace kg::matmul
