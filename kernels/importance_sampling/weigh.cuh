// A team's work on its eight rows in general.cu.
#pragma once

#include "fold.cuh"

namespace kg::importance {

// Relative to the team's largest weight so far.
struct alignas(16) TeamSums {
  float top, weight, square;
};

// Takes |t|^2 of this lane's columns from the scores.
template <bool kDistant, typename Rows, int kSlots>
__device__ __forceinline__ void score(Rows& rows, const float4* proposal,
                                      float (&scores)[kTeamRows][kSlots]) {
  rows.for_each(kDistant ? nullptr : proposal, [&](auto own, const Column& column) {
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const float4 pair = rows.entry(own, s / 2);
      const float scale = s % 2 ? pair.z : pair.x, shift = s % 2 ? pair.w : pair.y;
#pragma unroll
      for (int r = 0; r < kTeamRows; ++r) {
        const float t = kDistant ? (column[r] + shift) * scale : fmaf(column[r], scale, shift);
        scores[r][s] = fmaf(-t, t, scores[r][s]);
      }
    }
  });
}

// Adds a team's eight rows to its sums. `q` starts as zero, or as -inf for a row past the end. As
// in narrow.cu, the samples are summed relative to the centre unless a component is distant.
// `rows` comes with the proposal's entries, and is left with them.
template <bool kDistant, typename Rows, int kSlots>
__device__ __forceinline__ void add_rows(Rows& rows, Column& q, const Table& table, int64_t place,
                                         float common_bias, Fold<kSlots>& fold, TeamSums& sums,
                                         float* weighted) {
  const float4 *proposal = table.proposal() + place,
               *entries = (kDistant ? table.far : table.near) + place;
  rows.for_each(nullptr, [&](auto own, Column& column) {
    const float4 entry = rows.entry(own, 0);
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) {
      const float y = column[r] - entry.x;
      q[r] = fmaf(y * entry.y, y * entry.y, q[r]);
      if (!kDistant) column[r] = y;
    }
  });
  rows.seek(entries);

  float top = sums.top, weights[kTeamRows] = {};
  int pair = 0;
#pragma unroll 1
  do {
    float4 biases[Rows::kPairs];
#pragma unroll
    for (float4& two : biases) two = __ldca(table.bias + pair++);
    float scores[kTeamRows][kSlots], bias[kSlots];
#pragma unroll
    for (int n = 0; n < kTeamRows * kSlots; ++n) scores[n / kSlots][n % kSlots] = q[n / kSlots];
    score<kDistant>(rows, proposal, scores);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const float4 two = biases[s / 2];
      bias[s] = s % 2 ? two.z - common_bias + two.w : two.x - common_bias + two.y;
    }
    rows.seek(entries += Rows::kPairs * table.row_size);
    const auto add_weights = [&]<int kRows>(std::integral_constant<int, kRows>) {
      const float before = top;
#pragma unroll
      for (int n = 0; n < kRows * kSlots; ++n) top = fmaxf(top, scores[n / kSlots][n % kSlots]);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        weights[r] *= fast_exp2(before - top);
#pragma unroll
        for (float score : scores[r]) weights[r] += fast_exp2(score - top);
      }
    };
    fold.add(scores, bias, pair == int(table.pairs), add_weights);
  } while (pair < int(table.pairs));
  fold.spread(top, weights);

  const float scale = fast_exp2(sums.top - top);
  float square = 0;
#pragma unroll
  for (float weight : weights) square = fmaf(weight, weight, square);
  sums = {top, fmaf(sums.weight, scale, tree_of_values<kTeamRows>(weights)),
          fmaf(sums.square * scale, scale, square)};
  rows.for_each(kDistant ? nullptr : proposal, [&](auto own, const Column& column) {
    float sum = 0, &total = weighted[own * blockDim.x];
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) sum = fmaf(weights[r], column[r], sum);
    total = fmaf(total, scale, sum);
  });
}

}  // namespace kg::importance
