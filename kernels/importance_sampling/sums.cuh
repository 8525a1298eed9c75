// A thread's sums in narrow.cu, and how a block writes them.
#pragma once

#include <type_traits>

#include "../common/fast_math.cuh"
#include "../common/quad.cuh"
#include "../common/team.cuh"
#include "importance.h"

namespace kg::importance {

constexpr int kWarps = 4, kThreads = kWarps * kWarp;

struct Sums {
  float top = kLowestTop, weight = 0, square = 0, weighted[4] = {};

  // Returns the factor by which the weights shrink.
  __device__ float raise_top(float to) {
    const float scale = fast_exp2(top - to);
    top = to;
    weight *= scale;
    square *= scale * scale;
#pragma unroll
    for (int i = 0; i < 4; ++i) weighted[i] *= scale;
    return scale;
  }

  // Four rows.
  __device__ void add(const float* w, const Quad* x) {
    weight += (w[0] + w[1]) + (w[2] + w[3]);
    square += w[0] * w[0] + w[1] * w[1] + w[2] * w[2] + w[3] * w[3];
#pragma unroll
    for (int i = 0; i < 16; ++i) weighted[i % 4] += w[i / 4] * x[i / 4][i % 4];
  }
};

// `centre` is what each of this lane's columns was summed relative to.
template <int kLanes>
__device__ void write_partial(Sums sums, const Quad& centre, int dim, double* partial) {
  __shared__ float tops[kWarps];
  __shared__ double by_warp[kWarps][kFields + 4 * kLanes];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  sums.weight = across_lanes(sums.weight, Add{}, kLanes);
  sums.square = across_lanes(sums.square, Add{}, kLanes);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float sum = across_lanes(sums.weighted[i], Add{}, kLanes);
    if (lane < kLanes)
      by_warp[warp][kFields + 4 * lane + i] = sum + double{centre[i]} * sums.weight;
  }
  if (lane == 0) {
    by_warp[warp][kTop] = tops[warp] = sums.top;
    by_warp[warp][kWeightSum] = sums.weight, by_warp[warp][kSquareSum] = sums.square;
  }
  __syncthreads();

  float top = kLowestTop;
  for (int w = 0; w < kWarps; ++w) top = fmaxf(top, tops[w]);
#pragma unroll 1
  for (int field = threadIdx.x; field < kFields + dim; field += kThreads) {
    double sum = 0;
    for (int w = 0; w < kWarps; ++w) {
      const float scale = fast_exp2(tops[w] - top);
      sum += by_warp[w][field] * (field == kSquareSum ? scale * scale : scale);
    }
    partial[field] = field == kTop ? top : sum;
  }
}

// The lanes that share a row.
inline int lanes_for(const Problem& p) { return team_size(1, p.samples.cols, 1, kWarp); }

// Calls `f` with `lanes` as a compile-time constant.
template <int kLanes = 1, typename F>
void with_lanes(int lanes, F f) {
  if constexpr (kLanes < kWarp) {
    if (lanes > kLanes) return with_lanes<2 * kLanes>(lanes, f);
  }
  f(std::integral_constant<int, kLanes>{});
}

}  // namespace kg::importance
