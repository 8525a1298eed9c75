// The plan of a forward pass on Hopper, and the order of summation that its two kernels share.
//
// A row takes its keys in ascending blocks, counted from the origin, with a running top score. Both
// products chain steps of 16 in one float32 sum. Each of a row's four lanes adds its own weights in
// order. Each segment starts afresh, and the segments are folded from first to last. A block or
// segment that a row does not see changes none of its bits, so the row may be in any tile.
#pragma once

#include "hopper.cuh"

namespace kg::attention {

constexpr int kDecodeRows = 8;

__host__ __device__ constexpr int block_keys(int dim) { return dim > 128 ? 64 : 128; }

struct Plan {
  CUtensorMap q, k, v;
  Problem problem;
  Tiling tiling;
  int rows;      // that a tile has room for
  int box_keys;  // a block of keys, or the part of one that cannot cross a page
  int parts;     // if over one, each segment of a tile is work of its own
  int* claimed;  // counts the work after each block's first; if null, the blocks take turns
  // Each row's result for each part.
  float* part_sums;
  Weights* part_weights;
  float4* folded;  // the prefill's sums of earlier segments, where shared memory has no room
};

// Turns the scores of a block into weights, and gives the factors for the sums so far.
template <int kRows, int N>
__device__ __forceinline__ void weigh(float (&scores)[N], Weights (&weights)[kRows],
                                      float (&factors)[kRows], float rate) {
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    float tops[]{scores[2 * r], scores[2 * r + 1]};
#pragma unroll
    for (int i = 2 * (r + kRows); i < N; i += 2 * kRows) {
      tops[0] = fmaxf(tops[0], scores[i]), tops[1] = fmaxf(tops[1], scores[i + 1]);
    }
    factors[r] = weights[r].raise(across_lanes(fmaxf(tops[0], tops[1]), Max{}, 1, 4), rate);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    Weights& w = weights[i / 2 % kRows];
    scores[i] = weight_of(scores[i], w.top, rate);
    w.sum = __fadd_rn(w.sum, scores[i]);
  }
}

// Joins the four lanes of a row at the end of a segment.
__device__ inline Weights of_whole_row(Weights own) {
  return {own.top, across_lanes(own.sum, Add{}, 1, 4)};
}

void launch_prefill(Plan& plan, int blocks, Scratch& scratch, Stream stream);
void launch_decode(const Plan& plan, int blocks, Stream stream);

}  // namespace kg::attention
