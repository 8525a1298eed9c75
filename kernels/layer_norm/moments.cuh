// A row's mean and spread, from the values that the lanes of a team hold.
#pragma once

#include "../common/fast_math.cuh"
#include "../common/tree.cuh"
#include "norm.h"

namespace kg::norm {

// x holds a mean, and y the sum of squared distances from it.
using Moments = float2;

// `for_each(f)` calls `f` with each value of this lane, and which of two running sums it belongs
// to. The squares are taken around the mean, so a large offset costs no accuracy.
template <typename ForEach>
__device__ __forceinline__ Moments moments_of(ForEach for_each, int cols, int lanes, bool centred) {
  const auto total = [&](const float (&halves)[2]) {
    return tree_of_lanes(halves[0] + halves[1], Add{}, lanes);
  };
  float sums[2] = {}, squares[2] = {};
  if (!centred) {
    for_each([&](float x, int half) { squares[half] = fmaf(x, x, squares[half]); });
    return {0.0f, total(squares)};
  }
  for_each([&](float x, int half) { sums[half] += x; });
  const float share = fast_reciprocal(cols), rough = __fmul_rn(total(sums), share);
  // The distances' own sum corrects the mean's rounding, so that equal values give exactly zero.
  sums[0] = sums[1] = 0;
  for_each([&](float x, int half) {
    const float distance = x - rough;
    sums[half] += distance, squares[half] = fmaf(distance, distance, squares[half]);
  });
  const float rest = total(sums), shift = __fmul_rn(rest, share);
  const float spread = fmaf(-shift, rest, total(squares));
  return {rough + shift, spread < 0 ? 0 : spread};
}

// Returns the row's rstd. The thread that `leads` also keeps it and the mean, if they are wanted.
__device__ inline float finish_row(const Rows& rows, int64_t row, Moments moments, bool leads) {
  const float rstd = rsqrtf(fmaf(moments.y, rows.share, rows.eps));
  if (leads && rows.rstds) rows.rstds[row] = rstd;
  if (leads && rows.means) rows.means[row] = moments.x;
  return rstd;
}

}  // namespace kg::norm
