// Fills the table of densities, with one warp for each entry. Latency bounds it.

#include "table.cuh"

namespace kg::importance {
namespace {

__global__ void __launch_bounds__(kWarp)
    fill_entries(const __grid_constant__ Problem p, Table table, int lanes) {
  let_next_kernel_start();
  Entry& entry = table.entries[blockIdx.x];
  const int64_t first = blockIdx.x / table.chunks * kGroup, chunk = blockIdx.x % table.chunks;
  const int64_t components = p.mix_weights.size;
  const int lane = threadIdx.x, turn = lane % min(lanes, kGroup);
  Quad centre{}, q_scale{}, scale[kGroup] = {}, shift[kGroup] = {};
  float log_stds[kGroup] = {};
  float largest_shift = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int64_t d =
        table.chunks > 1 ? chunk * kChunkCols + i * kWarp + lane : lane % lanes * 4 + i;
    if (d >= p.samples.cols) continue;
    const float q_std = p.q_std.data[d * p.q_std.stride];
    centre[i] = p.q_mu.data[d * p.q_mu.stride];
    q_scale[i] = kRootHalfLog2E * fast_reciprocal(q_std);
#pragma unroll
    for (int s = 0; s < kGroup; ++s) {
      const int64_t k = min(first + (s ^ turn), components - 1);
      const float std = p.mix_stds.data[k * p.mix_stds.row_stride + d * p.mix_stds.col_stride];
      scale[s][i] = kRootHalfLog2E * fast_reciprocal(std);
      shift[s][i] = -p.mix_mus.data[k * p.mix_mus.row_stride + d * p.mix_mus.col_stride];
      largest_shift = fmaxf(largest_shift, fabsf((centre[i] + shift[s][i]) * scale[s][i]));
      log_stds[s] += fast_log2(std) - fast_log2(q_std);
    }
  }
  const bool distant = __any_sync(kAllLanes, largest_shift > kLargestShift);
  entry.centre[lane] = centre, entry.q_scale[lane] = q_scale;
  if (lane == 0) entry.distant = distant;

  __shared__ float by_lane[kWarp][kGroup];
#pragma unroll
  for (int s = 0; s < kGroup; ++s) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!distant) shift[s][i] = (centre[i] + shift[s][i]) * scale[s][i];
    }
    entry.scale[s][lane] = scale[s], entry.shift[s][lane] = shift[s];
    by_lane[lane][s ^ turn] = log_stds[s];
  }
  __syncthreads();
  if (lane >= kGroup) return;
  const int64_t k = first + lane;
  double bias = 0;
  if (chunk == 0) bias = __log2f(k < components ? p.mix_weights.data[k * p.mix_weights.stride] : 0);
  for (int other = 0; other < lanes; ++other) bias -= by_lane[other][lane];
  entry.bias[lane] = bias;
}

}  // namespace

Table make_table(const Problem& p, int lanes, Scratch& scratch, Stream stream) {
  Table table{nullptr, ceil_div(p.mix_weights.size, kGroup),
              max(ceil_div(p.samples.cols, kChunkCols), int64_t{1})};
  const int64_t entries = table.groups * table.chunks;
  table.entries = static_cast<Entry*>(scratch.take(entries * sizeof(Entry)));
  launch(fill_entries, {entries, kWarp, stream}, p, table, lanes);
  return table;
}

}  // namespace kg::importance
