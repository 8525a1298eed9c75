// The same sums as narrow.cu, for up to 128 columns and any number of components.
//
// kLanes lanes share eight rows, and hold them while they go through the table of densities.
// Multiply-adds bound it, or the exponentials where the columns are few.

#include "table.cuh"

namespace kg::importance {
namespace {

constexpr int kBlocksPerSm = 3;

template <int kLanes>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    weigh_many(const __grid_constant__ Problem p, Table table, bool packed, double* partials) {
  constexpr int kTeams = kWarp / kLanes, kTileRows = kTableRows * kTeams;
  constexpr int kSplit = clamp(kLanes, 1, kGroup);
  let_next_kernel_start();
  wait_for_previous_kernel();
  const Matrix& x = p.samples;
  const int col = threadIdx.x % kLanes * 4, team = threadIdx.x % kWarp / kLanes;
  const Entry *first = table.entries, *end = first + table.groups;
  // As in narrow.cu, the samples are summed relative to the centre unless a component is distant.
  bool distant = false;
  for (const Entry* entry = first + threadIdx.x % kWarp; entry < end; entry += kWarp)
    distant |= entry->distant;
  distant = __any_sync(kAllLanes, distant);
  const auto centre = [&] { return distant ? Quad{} : first->centre[threadIdx.x % kWarp]; };
  Sums sums;
  for (int64_t tile = (int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarp) * kTileRows;
       tile < x.rows; tile += int64_t{gridDim.x} * kWarps * kTileRows) {
    Quad values[kTableRows] = {};
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) {
      // Rows past the end repeat the last one, and lose their weights below.
      const int64_t row = min(tile + r * kTeams + team, x.rows - 1);
      const float* from = x.data + row * x.row_stride + col * x.col_stride;
      if (col >= x.cols) continue;
      values[r] = packed ? stream_quad<true>(from, 1, 4)
                         : load_quad<false>(from, x.col_stride, x.cols - col);
    }
    float weights[kTableRows] = {};
#pragma unroll 1
    for (const Entry* entry = first; entry < end; ++entry) {
      Scores scores = {};
      add_scores(*entry, values, scores);
      fold<kLanes>(scores);
      float top = kLowestTop;
#pragma unroll
      for (int s = 0; s < kGroup; s += kSplit) {
        const float bias = entry->bias[s + threadIdx.x % kSplit];
#pragma unroll
        for (int r = 0; r < kTableRows; ++r) top = fmaxf(top, scores[r][s] += bias);
      }
      if (__any_sync(kAllLanes, top > sums.top)) {
        const float scale = sums.raise_top(across_lanes(top, Max{}));
#pragma unroll
        for (float& weight : weights) weight *= scale;
      }
#pragma unroll
      for (int n = 0; n < kTableRows * kGroup; n += kSplit) {
        weights[n / kGroup] += fast_exp2(scores[n / kGroup][n % kGroup] - sums.top);
      }
    }
    const Quad origin = centre();
#pragma unroll
    for (int n = 0; n < 4 * kTableRows; ++n) values[n / 4][n % 4] -= origin[n % 4];
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) {
      weights[r] = across_lanes(weights[r], Add{}, 1, kSplit);
      if (tile + r * kTeams + team >= x.rows) weights[r] = 0;
    }
    sums.add(weights, values), sums.add(weights + 4, values + 4);
  }
  write_partial<kLanes>(sums, centre(), x.cols,
                        partials + int64_t{blockIdx.x} * (kFields + x.cols));
}

int64_t blocks_for(const Problem& p) {
  const int64_t needed = ceil_div(p.samples.rows, kThreads / lanes_for(p) * kTableRows);
  return clamp(needed, 1, sm_count() * kBlocksPerSm);
}

void launch_many(const Problem& p, int64_t blocks, double* partials, Scratch& scratch,
                 Stream stream) {
  const Table table = make_table(p, lanes_for(p), scratch, stream);
  with_lanes(lanes_for(p), [&]<int kLanes>(std::integral_constant<int, kLanes>) {
    launch(weigh_many<kLanes>, {blocks, kThreads, stream, /*early=*/true}, p, table,
           is_packed(p.samples), partials);
  });
}

}  // namespace

const Pass kMany{blocks_for, launch_many};

}  // namespace kg::importance
