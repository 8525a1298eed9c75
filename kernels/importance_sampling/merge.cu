// mean = q_mu + sum of w (x - q_mu) / sum of w, and ESS = (sum of w)^2 / sum of w^2.
//
// One block for each column brings the partial results to a common top and adds them in a fixed
// order. Latency bounds it, so it is scheduled while the first pass still runs.

#include "../common/fast_math.cuh"
#include "../common/team.cuh"
#include "importance.h"

namespace kg::importance {
namespace {

__global__ void __launch_bounds__(1024)
    merge_partials(const float* partials, int blocks, Vector q_mu, float* mean, float* ess) {
  const Team team(blockDim.x);
  const int64_t d = blockIdx.x;
  const bool has_column = d < q_mu.size;
  wait_for_previous_kernel();
  const float centre = has_column ? q_mu.data[d * q_mu.stride] : 0;

  float top = kLowestTop, sums[3] = {};
  const auto raise_top = [&](float to) {
    const float scale = fast_exp2(top - to);
    sums[0] *= scale, sums[1] *= scale * scale, sums[2] *= scale, top = to;
  };
#pragma unroll 1
  for (int block = team.lane; block < blocks; block += team.size) {
    const float* partial = partials + block * (kFields + q_mu.size);
    const float own_top = partial[kTop], weighted = has_column ? partial[kFields + d] : 0;
    raise_top(fmaxf(top, own_top));
    const float scale = fast_exp2(own_top - top);
    sums[0] += scale * partial[kWeightSum];
    sums[1] += scale * scale * partial[kSquareSum];
    sums[2] += scale * weighted;
  }
  raise_top(team.combine(top, Max{}));
  team.reduce(sums, Add{});
  if (team.lane != 0) return;
  if (has_column) mean[d] = centre + sums[2] / sums[0];
  if (d == 0) *ess = sums[0] / sums[1] * sums[0];
}

}  // namespace

void merge(const float* partials, int64_t blocks, const Vector& q_mu, float* mean, float* ess,
           Stream stream) {
  int threads = kWarp;
  while (threads < blocks && threads < 512) threads *= 2;
  const Grid grid{q_mu.size ? q_mu.size : 1, threads, stream, /*early=*/true};
  launch(merge_partials, grid, partials, static_cast<int>(blocks), q_mu, mean, ess);
}

}  // namespace kg::importance
