// Fills the table of densities, with one block for each pair of components. Latency bounds it.

#include "table.cuh"

namespace kg::importance {
namespace {

__global__ void __launch_bounds__(1024)
    fill_table(const __grid_constant__ Problem p, const __grid_constant__ Table table) {
  let_next_kernel_start();
  const Team team(blockDim.x);
  const int64_t components = p.mix_weights.size, own = 2 * int64_t{blockIdx.x} + team.lane % 2;
  const float weight = own < components ? p.mix_weights.data[own * p.mix_weights.stride] : 0;
  double log_stds[2] = {};
  bool distant = false;
#pragma unroll 1
  for (int64_t d = team.lane; d < table.lanes * table.own_cols; d += team.size) {
    float centre = 0, q_scale = 0, mu[2] = {}, scale[2] = {}, shift[2] = {};
    if (d < p.samples.cols) {
      const float q_std = p.q_std.data[d * p.q_std.stride];
      centre = p.q_mu.data[d * p.q_mu.stride], q_scale = kRootHalfLog2E * fast_reciprocal(q_std);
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
    }
    const int64_t place = table.place(d & (table.lanes - 1), d >> (__ffs(table.lanes) - 1));
    const int64_t at = blockIdx.x * table.row_size + place;
    table.near[at] = {scale[0], shift[0], scale[1], shift[1]};
    table.far[at] = {scale[0], -mu[0], scale[1], -mu[1]};
    if (blockIdx.x == gridDim.x - 1)
      table.near[at + table.row_size] = table.far[at + table.row_size] = {centre, q_scale};
  }
  team.reduce(log_stds, Add{});
  distant = __syncthreads_or(distant);
  if (team.lane >= 2) return;
  const double bias = __log2f(weight) - (team.lane ? log_stds[1] : log_stds[0]);
  const float rounded = bias;
  reinterpret_cast<float2*>(table.bias)[own] = {rounded,
                                                isinf(rounded) ? 0 : float(bias - rounded)};
  if (team.lane == 0) table.distant[blockIdx.x] = distant;
}

}  // namespace

void make_table(Table& table, const Problem& p, Scratch& scratch, Stream stream) {
  table.row_size = round_up(table.lanes, table.pitch) * table.own_cols;
  const int64_t entries = (table.pairs + 1) * table.row_size;
  table.near = static_cast<float4*>(
      scratch.take((2 * entries + table.pairs) * sizeof(float4) + table.pairs * sizeof(bool)));
  table.far = table.near + entries, table.bias = table.far + entries;
  table.distant = reinterpret_cast<bool*>(table.bias + table.pairs);
  launch(fill_table, {table.pairs, max(power_of_two(p.samples.cols, 1024), kWarp), stream}, p,
         table);
}

}  // namespace kg::importance
