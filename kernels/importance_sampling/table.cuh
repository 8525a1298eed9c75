// The densities in a table, laid out for the lanes that share a row. Lane l takes the columns l,
// l + lanes and so on. `scale` and `shift` have the two forms of narrow.cu.
#pragma once

#include "../common/fast_math.cuh"
#include "../common/runs.cuh"
#include "importance.h"

namespace kg::importance {

struct Table {
  // Eight lanes' entries fill a line. Where a row takes one lane, its entries lie together.
  static constexpr int kWidePitch = kLineBytes / sizeof(float4);

  int lanes, pitch;
  int64_t own_cols;  // of each lane. The entries of columns that do not exist are zero.
  int64_t pairs, row_size;
  // Each has a row for each pair of components, with their scale and shift, and then one with the
  // proposal's centre and q_scale.
  float4 *near, *far;
  float4* bias;   // by pair: each as a float, and what rounding to that left out
  bool* distant;  // by pair. If any is, `far` is the form to use.

  __device__ const float4* proposal() const { return near + pairs * row_size; }

  // These two are for a whole warp.
  __device__ bool has_distant() const {
    bool any = false;
    for (int64_t pair = threadIdx.x % kWarp; pair < pairs; pair += kWarp) any |= distant[pair];
    return __any_sync(kAllLanes, any);
  }

  // What all biases have in common. It cancels in the results, and would only round the scores.
  __device__ float common_bias() const {
    float lowest = INFINITY, highest = -INFINITY;
    for (int64_t k = threadIdx.x % kWarp; k < 2 * pairs; k += kWarp) {
      const float own = k % 2 ? bias[k / 2].z : bias[k / 2].x;
      if (own > -INFINITY) lowest = fminf(lowest, own), highest = fmaxf(highest, own);
    }
    return fmaxf(-across_lanes(-lowest, Max{}), fminf(0, across_lanes(highest, Max{})));
  }

  // Where a lane's `own`th column lies in a row.
  __device__ int64_t place(int lane, int64_t own = 0) const {
    return (lane & -pitch) * own_cols + own * pitch + (lane & (pitch - 1));
  }
};

// Allocates the rows of a table whose first four fields are set, and starts to fill them.
void make_table(Table& table, const Problem& p, Scratch& scratch, Stream stream);

}  // namespace kg::importance
