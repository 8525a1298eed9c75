// mean = sum of w x / sum of w, and ESS = (sum of w)^2 / sum of w^2.
//
// One block for each column, or for several, brings the partial results to a common top and adds
// them in a fixed order. Latency bounds it, so it is scheduled while the first pass still runs.

#include "../common/fast_math.cuh"
#include "../common/team.cuh"
#include "importance.h"

namespace kg::importance {
namespace {

constexpr int kMostThreads = 512, kSeveral = 8;

template <int kCols>
__global__ void __launch_bounds__(kMostThreads)
    merge_partials(const double* partials, int blocks, int64_t dim, float* mean, float* ess) {
  const Team team(blockDim.x);
  const int64_t first = int64_t{blockIdx.x} * kCols;
  wait_for_previous_kernel();

  float top = kLowestTop;
  double sums[2 + kCols] = {};
  double &weight = sums[kCols], &square = sums[kCols + 1];
  const auto raise_top = [&](float to) {
    const double scale = fast_exp2(top - to);
#pragma unroll
    for (double& sum : sums) sum *= scale;
    square *= scale, top = to;
  };
#pragma unroll 1
  for (int block = team.lane; block < blocks; block += team.size) {
    const double* partial = partials + block * (kFields + dim);
    double weighted[kCols];
#pragma unroll
    for (int i = 0; i < kCols; ++i)
      weighted[i] = first + i < dim ? partial[kFields + first + i] : 0;
    const float own_top = partial[kTop];
    raise_top(fmaxf(top, own_top));
    const double scale = fast_exp2(own_top - top);
    weight += scale * partial[kWeightSum];
    square += scale * scale * partial[kSquareSum];
#pragma unroll
    for (int i = 0; i < kCols; ++i) sums[i] += scale * weighted[i];
  }
  if (team.size == kWarp) {  // unrolled, and so quicker
    raise_top(across_lanes(top, Max{}));
#pragma unroll
    for (double& sum : sums) sum = across_lanes(sum, Add{});
  } else {
    raise_top(team.combine(top, Max{}));
    team.reduce(sums, Add{});
  }
  double own = sums[0];
#pragma unroll
  for (int i = 1; i < kCols; ++i) own = team.lane >= i ? sums[i] : own;
  if (team.lane < kCols && first + team.lane < dim)
    mean[first + team.lane] = own * double_reciprocal(weight);
  if (first + team.lane == 0) *ess = weight * double_reciprocal(square) * weight;
}

}  // namespace

void merge(const double* partials, int64_t blocks, int64_t dim, float* mean, float* ess,
           Stream stream) {
  const bool several = dim > 2 * sm_count();
  const int threads = max(power_of_two(blocks, several ? kMostThreads / 2 : kMostThreads), kWarp);
  const Grid grid{max(several ? ceil_div(dim, kSeveral) : dim, int64_t{1}), threads, stream,
                  /*early=*/true};
  launch(several ? merge_partials<kSeveral> : merge_partials<1>, grid, partials,
         static_cast<int>(blocks), dim, mean, ess);
}

}  // namespace kg::importance
