// mean = sum of w x / sum of w, and ESS = (sum of w)^2 / sum of w^2.
//
// One block for each column brings the partial results to a common top and adds them in a fixed
// order. Latency bounds it, so it is scheduled while the first pass still runs.

#include "../common/fast_math.cuh"
#include "../common/team.cuh"
#include "importance.h"

namespace kg::importance {
namespace {

__global__ void __launch_bounds__(1024)
    merge_partials(const double* partials, int blocks, int64_t dim, float* mean, float* ess) {
  const Team team(blockDim.x);
  const int64_t d = blockIdx.x;
  const bool has_column = d < dim;
  wait_for_previous_kernel();

  double top = kLowestTop, sums[3] = {};
  const auto raise_top = [&](double to) {
    const double scale = fast_exp2(top - to);
    sums[0] *= scale, sums[1] *= scale * scale, sums[2] *= scale, top = to;
  };
#pragma unroll 1
  for (int block = team.lane; block < blocks; block += team.size) {
    const double* partial = partials + block * (kFields + dim);
    const double own_top = partial[kTop], weighted = has_column ? partial[kFields + d] : 0;
    raise_top(fmax(top, own_top));
    const double scale = fast_exp2(own_top - top);
    sums[0] += scale * partial[kWeightSum];
    sums[1] += scale * scale * partial[kSquareSum];
    sums[2] += scale * weighted;
  }
  raise_top(team.combine(top, Max{}));
  team.reduce(sums, Add{});
  if (team.lane != 0) return;
  if (has_column) mean[d] = sums[2] / sums[0];
  if (d == 0) *ess = sums[0] / sums[1] * sums[0];
}

}  // namespace

void merge(const double* partials, int64_t blocks, int64_t dim, float* mean, float* ess,
           Stream stream) {
  const Grid grid{dim ? dim : 1, max(power_of_two(blocks, 512), kWarp), stream, /*early=*/true};
  launch(merge_partials, grid, partials, static_cast<int>(blocks), dim, mean, ess);
}

}  // namespace kg::importance
