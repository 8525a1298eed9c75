// The same sums as narrow.cu, for any number of columns and components.
//
// A block takes a tile of rows at a time. Each warp scores kRows of them, reading the parameters
// through the cache; then the threads share out the columns and add the tile to the block's
// partial result. Cache traffic and arithmetic bound it, both growing with the components.

#include "../common/fast_math.cuh"
#include "../common/team.cuh"
#include "importance.h"

namespace kg::importance {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarp;
constexpr int kRows = 8, kTileRows = kWarps * kRows;
constexpr int kColumnsPerSum = 8;  // added in float32 before they join a float64 sum

// log2 of pi[k] N(x; mu[k], std[k]) / q(x), for the row `lane % kRows`.
__device__ double score_component(const Problem& p, const float* const (&rows)[kRows], int64_t k) {
  const int lane = threadIdx.x % kWarp;
  const int64_t dim = p.samples.cols;
  double sums[kRows] = {};
  for (int64_t first = lane; first < dim; first += kColumnsPerSum * kWarp) {
    float parts[kRows] = {};
    const int64_t end = min(dim, first + kColumnsPerSum * kWarp);
#pragma unroll 2
    for (int64_t d = first; d < end; d += kWarp) {
      const float mu = p.mix_mus.data[k * p.mix_mus.row_stride + d * p.mix_mus.col_stride];
      const float std = p.mix_stds.data[k * p.mix_stds.row_stride + d * p.mix_stds.col_stride];
      const float q_mu = p.q_mu.data[d * p.q_mu.stride];
      const float inverse = fast_reciprocal(std);
      const float q_std = p.q_std.data[d * p.q_std.stride], q_inverse = fast_reciprocal(q_std);
      const float log_variance = 2 * kLn2 * (fast_log2(std) - fast_log2(q_std));
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float x = rows[r][d * p.samples.col_stride];
        const float t = (x - mu) * inverse, q = (x - q_mu) * q_inverse;
        parts[r] += fmaf(q, q, -fmaf(t, t, log_variance));
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] += parts[r];
  }
  // Each step halves the rows that a lane holds.
#pragma unroll
  for (int half = kRows / 2; half > 0; half /= 2) {
#pragma unroll
    for (int r = 0; r < half; ++r) {
      const double kept = lane & half ? sums[r + half] : sums[r];
      const double given = lane & half ? sums[r] : sums[r + half];
      sums[r] = kept + __shfl_xor_sync(kAllLanes, given, half);
    }
  }
  return across_lanes(sums[0], Add{}, kRows) * (0.5 * kLog2E) +
         __log2f(p.mix_weights.data[k * p.mix_weights.stride]);
}

// log2 w of the row `first_row + lane % kRows`. Rows past the end repeat the last one.
__device__ double score_rows(const Problem& p, int64_t first_row) {
  const float* rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    rows[r] = p.samples.data + min(first_row + r, p.samples.rows - 1) * p.samples.row_stride;
  }
  double top = kLowestTop;
  float sum = 0;
  for (int64_t k = 0; k < p.mix_weights.size; ++k) {
    const double score = score_component(p, rows, k), raised = fmax(top, score);
    sum = sum * fast_exp2(top - raised) + fast_exp2(score - raised);
    top = raised;
  }
  return top + fast_log2(sum);
}

__global__ void __launch_bounds__(kThreads, 4)
    weigh_general(const __grid_constant__ Problem p, double* partials) {
  static_assert(kTileRows == kWarp, "a lane holds each weight of the tile");
  __shared__ double scores[kTileRows];
  const Matrix& x = p.samples;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  double* partial = partials + blockIdx.x * (kFields + x.cols);
  double top = kLowestTop, weight_sum = 0, square_sum = 0;

  const int64_t first_tile = int64_t{blockIdx.x} * kTileRows;
  for (int64_t tile = first_tile; tile < x.rows; tile += int64_t{gridDim.x} * kTileRows) {
    const double own = score_rows(p, tile + warp * kRows);
    if (lane < kRows) scores[warp * kRows + lane] = own;
    __syncthreads();
    const int rows = static_cast<int>(min(x.rows - tile, int64_t{kTileRows}));
    const double score = lane < rows ? scores[lane] : -INFINITY;
    __syncthreads();

    const double raised = fmax(top, across_lanes(score, Max{}));
    const float scale = fast_exp2(top - raised), weight = fast_exp2(score - raised);
    top = raised;
    weight_sum = weight_sum * scale + weight;
    square_sum = square_sum * scale * scale + weight * weight;

    // A tile's average cannot overflow, as its sum could.
    const float share = weight / kTileRows;
    for (int64_t first = warp * kWarp; first < x.cols; first += kThreads) {
      const int64_t d = min(first + lane, x.cols - 1);
      const float* column = x.data + tile * x.row_stride + d * x.col_stride;
      float average = 0;
#pragma unroll 8
      for (int r = 0; r < rows; ++r) {
        average += __shfl_sync(kAllLanes, share, r) * column[r * x.row_stride];
      }
      if (first + lane >= x.cols) break;
      const double before = tile == first_tile ? 0 : partial[kFields + d] * scale;
      partial[kFields + d] = before + double{average} * kTileRows;
    }
  }
  weight_sum = across_lanes(weight_sum, Add{});
  square_sum = across_lanes(square_sum, Add{});
  if (threadIdx.x != 0) return;
  partial[kTop] = top;
  partial[kWeightSum] = weight_sum;
  partial[kSquareSum] = square_sum;
}

int64_t blocks_for(const Problem& p) {
  return clamp(ceil_div(p.samples.rows, kTileRows), 1, 8 * sm_count());
}

void launch_general(const Problem& p, int64_t blocks, double* partials, Stream stream) {
  launch(weigh_general, {blocks, kThreads, stream}, p, partials);
}

}  // namespace

const Pass kGeneral{blocks_for, launch_general};

}  // namespace kg::importance
