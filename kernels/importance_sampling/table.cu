// Fills the table of densities, with one block for each pair of components. Latency bounds it.

#include "table.cuh"

namespace kg::importance {
namespace {

__global__ void __launch_bounds__(1024)
    fill_table(const __grid_constant__ Problem p, const __grid_constant__ Table table, int lanes) {
  let_next_kernel_start();
  const Team team(blockDim.x);
  const int pairs = table.slots / 2;
  const int64_t components = p.mix_weights.size, group = blockIdx.x / pairs;
  const int64_t own = 2 * int64_t{blockIdx.x} + team.lane % 2;
  const float weight = own < components ? p.mix_weights.data[own * p.mix_weights.stride] : 0;
  double log_stds[2] = {};
  bool distant = false;
#pragma unroll 1
  for (int64_t d = team.lane; d < p.samples.cols; d += team.size) {
    const float centre = p.q_mu.data[d * p.q_mu.stride], q_std = p.q_std.data[d * p.q_std.stride];
    float mu[2], scale[2], shift[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int64_t k = min(2 * int64_t{blockIdx.x} + i, components - 1);
      const float std = p.mix_stds.data[k * p.mix_stds.row_stride + d * p.mix_stds.col_stride];
      mu[i] = p.mix_mus.data[k * p.mix_mus.row_stride + d * p.mix_mus.col_stride];
      scale[i] = kRootHalfLog2E * fast_reciprocal(std);
      shift[i] = (centre - mu[i]) * scale[i];
      distant |= fabsf(shift[i]) > kLargestShift;
      log_stds[i] += fast_log2(std) - fast_log2(q_std);
    }
    const int64_t at = group * table.padded_cols * pairs + Table::place_in_group(d, table.slots) +
                       blockIdx.x % pairs * kWarp;
    table.near[at] = {scale[0], shift[0], scale[1], shift[1]};
    table.far[at] = {scale[0], -mu[0], scale[1], -mu[1]};
    if (blockIdx.x == 0) table.proposal[d] = {centre, kRootHalfLog2E * fast_reciprocal(q_std)};
  }
  team.reduce(log_stds, Add{});
  distant = __syncthreads_or(distant);
  if (team.lane >= 2) return;
  table.bias[own] =
      static_cast<float>(__log2f(weight) - (team.lane ? log_stds[1] : log_stds[0])) / lanes;
  if (team.lane == 0) table.distant[blockIdx.x] = distant;
}

}  // namespace

Table make_table(const Problem& p, int slots, int lanes, Scratch& scratch, Stream stream) {
  Table table{slots, ceil_div(p.mix_weights.size, slots), round_up(p.samples.cols, kWarp)};
  const int64_t pairs = table.groups * slots / 2, entries = pairs * table.padded_cols;
  table.near = static_cast<float4*>(scratch.take(2 * entries * sizeof(float4) +
                                                 table.padded_cols * sizeof(float2) +
                                                 pairs * (2 * sizeof(float) + sizeof(bool))));
  table.far = table.near + entries;
  table.proposal = reinterpret_cast<float2*>(table.far + entries);
  table.bias = reinterpret_cast<float*>(table.proposal + table.padded_cols);
  table.distant = reinterpret_cast<bool*>(table.bias + 2 * pairs);
  launch(fill_table, {pairs, max(power_of_two(p.samples.cols, 1024), kWarp), stream}, p, table,
         lanes);
  return table;
}

}  // namespace kg::importance
