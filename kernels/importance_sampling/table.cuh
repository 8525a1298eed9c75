// The densities in a table, and a thread's work on it: eight rows against a group of components, at
// two multiply-adds for each value. `scale` and `shift` have the two forms of narrow.cu.
#pragma once

#include "../common/fast_math.cuh"
#include "../common/runs.cuh"
#include "importance.h"

namespace kg::importance {

constexpr int kTableRows = 8;

struct Table {
  int slots;  // the components of a group, an even number
  int64_t groups, padded_cols;
  float2* proposal;  // by column: the centre and q_scale
  // The scale and shift of two components: by group, then by 32 columns, by pair and by column.
  float4 *near, *far;
  float* bias;    // by component, divided among the lanes of a row
  bool* distant;  // by pair. If any is, `far` is the form to use.

  // Of the first pair.
  template <typename Index>
  __device__ static Index place_in_group(Index col, int slots) {
    return col + (col & -kWarp) * (slots / 2 - 1);
  }
};

Table make_table(const Problem& p, int slots, int lanes, Scratch& scratch, Stream stream);

// Takes |t|^2 of this lane's columns from the scores. `rows` gives x - centre, or x if `kDistant`.
template <bool kDistant, int kSlots, typename Rows, typename Index>
__device__ __forceinline__ void score_group(const float4* pairs, const Rows& rows,
                                            const OwnColumns<Index>& own,
                                            float (&scores)[kTableRows][kSlots]) {
  struct Column {
    float4 pair[kSlots / 2];
    float from[kTableRows];
  };
  const auto read = [&](Index col) {
    const float4* first = pairs + Table::place_in_group(col, kSlots);
    Column column;
#pragma unroll
    for (int s = 0; s < kSlots / 2; ++s) column.pair[s] = __ldca(first + s * kWarp);
    rows.read_shifted(col, column.from);
    return column;
  };
  own.for_each(read, [&](Index, const Column& column) {
    const auto& [pair, from] = column;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const float scale = s % 2 ? pair[s / 2].z : pair[s / 2].x,
                  shift = s % 2 ? pair[s / 2].w : pair[s / 2].y;
#pragma unroll
      for (int r = 0; r < kTableRows; ++r) {
        const float t = kDistant ? (from[r] + shift) * scale : fmaf(from[r], scale, shift);
        scores[r][s] = fmaf(-t, t, scores[r][s]);
      }
    }
  });
}

}  // namespace kg::importance
