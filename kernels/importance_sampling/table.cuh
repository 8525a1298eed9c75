// The densities in a table, for problems whose parameters do not fit in registers, and a thread's
// work on it: eight rows against eight components, at two multiply-adds for each value.
#pragma once

#include "../common/element.cuh"
#include "sums.cuh"

namespace kg::importance {

constexpr int kGroup = 8, kChunkCols = 4 * kWarp, kTableRows = 8;

// A group of components in a chunk of columns, as each lane reads it. The two forms of `scale` and
// `shift` are those of narrow.cu. Where `lanes` share a row, a lane's slot s holds the component
// s XOR (lane % min(lanes, kGroup)), so that `fold` needs no select.
struct alignas(128) Entry {
  Quad centre[kWarp], q_scale[kWarp], scale[kGroup][kWarp], shift[kGroup][kWarp];
  float bias[kGroup];  // by component. The first chunk's include the mixture's weights.
  bool distant;
};

struct Table {
  Entry* entries;  // by group, then by chunk
  int64_t groups, chunks;
};

// A lane has four neighbouring columns if one chunk holds them all, and otherwise every 32nd.
Table make_table(const Problem& p, int lanes, Scratch& scratch, Stream stream);

using Scores = float[kTableRows][kGroup];

// Adds this lane's share of log2 w - bias.
__device__ __forceinline__ void add_scores(const Entry& entry, const Quad (&x)[kTableRows],
                                           Scores& scores) {
  const int lane = threadIdx.x % kWarp;
  const Quad centre = entry.centre[lane], q_scale = entry.q_scale[lane];
  with_flag(entry.distant, [&]<bool kDistant>(std::bool_constant<kDistant>) {
    Quad from[kTableRows];
    float q[kTableRows] = {};
#pragma unroll
    for (int n = 0; n < 4 * kTableRows; ++n) {
      const int r = n / 4, i = n % 4;
      const float y = x[r][i] - centre[i];
      q[r] = fmaf(y * q_scale[i], y * q_scale[i], q[r]);
      from[r][i] = kDistant ? x[r][i] : y;
    }
#pragma unroll
    for (int s = 0; s < kGroup; ++s) {
      const Quad scale = entry.scale[s][lane], shift = entry.shift[s][lane];
#pragma unroll
      for (int r = 0; r < kTableRows; ++r) {
        scores[r][s] += q[r];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float t =
              kDistant ? (from[r][i] + shift[i]) * scale[i] : fmaf(from[r][i], scale[i], shift[i]);
          scores[r][s] = fmaf(-t, t, scores[r][s]);
        }
      }
    }
  });
}

// Adds over the lanes of a row. Leaves whole sums where s is a multiple of min(kLanes, kGroup).
template <int kLanes>
__device__ __forceinline__ void fold(Scores& scores) {
#pragma unroll
  for (int bit = 1; bit < kLanes; bit *= 2) {
#pragma unroll
    for (int n = 0; n < kTableRows * kGroup; ++n) {
      const int r = n / kGroup, s = n % kGroup;
      if (s % (2 * bit)) continue;
      scores[r][s] += __shfl_xor_sync(kAllLanes, scores[r][(s | bit) % kGroup], bit);
    }
  }
}

}  // namespace kg::importance
