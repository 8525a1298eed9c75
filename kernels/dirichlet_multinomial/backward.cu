// grad_counts[b,v]  = g[b] (digamma(n + a) - digamma(N + A))
// grad_log_alpha[v] = a sum over b of g[b] (digamma(n + a) - digamma(a) - digamma(N + A) +
// digamma(A))
//
// A block owns 128 columns of a chunk of rows, and each of its warps a share of those rows. A
// second launch adds the chunks. A warp that holds a large a works in float64, because the factor
// a magnifies what the differences lose. So does one whose a makes up much of A, where the two
// differences nearly cancel, and one with a tiny a, where n / a could overflow. Memory bounds the
// float32 path.

#include "../common/column_sum.cuh"
#include "../common/quad.cuh"
#include "dirichlet.h"
#include "gamma.cuh"

namespace kg::dirichlet {
namespace {

constexpr int kWarps = 4;
constexpr int kTileCols = 4 * kWarp;
constexpr int kRowsInFlight = 4;
constexpr float kTinyLogAlpha = -20.0f, kLargeLogAlpha = 4.6f;

struct Share {
  int64_t first_row, end_row, col;
  double alpha_total;  // zero to take the forward pass's
};

struct ColumnSums {
  double v[4];
};

template <typename Real, bool kPacked, bool kCounts>
__device__ ColumnSums sum_share(const Backward& args, const Share& share, const Quad& log_alpha) {
  constexpr int kRows = sizeof(Real) == 4 ? kRowsInFlight : 1;
  const Matrix& counts = args.counts;
  const int64_t left = counts.cols - share.col;
  const float* column = counts.data + column_offset<kPacked>(share.col, counts.col_stride);
  DigammaFrom<Real> digamma[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) digamma[i] = DigammaFrom<Real>(exponential(Real(log_alpha[i])));

  ColumnSums sums{};
  for (int64_t batch = share.first_row; batch < share.end_row; batch += kWarp) {
    // Each lane works out the terms of one row, and hands them round.
    const int rows = static_cast<int>(min(share.end_row - batch, int64_t{kWarp}));
    const int64_t my_row = batch + min(static_cast<int>(threadIdx.x % kWarp), rows - 1);
    const Totals totals = args.totals[my_row];
    const float my_grad = args.grad.data[my_row * args.grad.stride];
    const bool exact = sizeof(Real) == 8 && share.alpha_total > 0;
    const auto my_whole =
        DigammaFrom<Real>(exact ? share.alpha_total : totals.alpha).at(totals.counts);

    Real batch_sums[4] = {};
#pragma unroll 1
    for (int first = 0; first < rows; first += kRows) {
      Quad n[kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float* from = column + (batch + first + r) * counts.row_stride;
        if (left > 0 && first + r < rows)
          n[r] = stream_quad<kPacked>(from, counts.col_stride, left);
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (first + r >= rows) break;
        const Real grad = __shfl_sync(kAllLanes, my_grad, first + r);
        const Real whole_step = __shfl_sync(kAllLanes, my_whole.step, first + r);
        const Real whole = kCounts ? __shfl_sync(kAllLanes, my_whole.value, first + r) : 0;
        Quad grad_counts;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const auto own = digamma[i].at(n[r][i]);
          batch_sums[i] += grad * (own.step - whole_step);
          grad_counts[i] = static_cast<float>(grad * (own.value - whole));
        }
        if (kCounts && args.grad_counts && left > 0) {
          float* to = args.grad_counts + (batch + first + r) * counts.cols + share.col;
          store_quad<kPacked>(to, grad_counts, left);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.v[i] += batch_sums[i] * digamma[i].a;
  }
  return sums;
}

// Two forms keep the build short: one for the usual call, and one that serves all others.
template <bool kUsual>
__device__ __noinline__ ColumnSums sum_share_in_float64(const Backward& args, Share share,
                                                        Quad log_alpha, bool dominant) {
  // The forward pass may have rounded A to float32, and alike for every row. At most four tiles
  // hold a dominant a, so few warps add it up again.
  if (dominant) {
    const Vector& all = args.log_alpha;
    for (int64_t v = threadIdx.x % kWarp; v < all.size; v += kWarp) {
      share.alpha_total += exp(double{all.data[v * all.stride]});
    }
    share.alpha_total = across_lanes(share.alpha_total, Add{});
  }
  return sum_share<double, kUsual, !kUsual>(args, share, log_alpha);
}

template <bool kPacked, bool kCounts>
__global__ void __launch_bounds__(kWarps* kWarp, 5)
    gradients(const __grid_constant__ Backward args, unsigned tiles, int64_t rows_per_warp) {
  __shared__ double by_warp[kWarps][kTileCols];
  let_next_kernel_start();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t chunk = blockIdx.x / tiles, tile = int64_t{blockIdx.x % tiles} * kTileCols;
  const int64_t cols = args.counts.cols, first_row = (chunk * kWarps + warp) * rows_per_warp;
  const Share share{first_row, min(first_row + rows_per_warp, args.counts.rows), tile + 4 * lane};

  Quad log_alpha{};
  if (share.col < cols) {
    const Vector& all = args.log_alpha;
    log_alpha = load_quad<kPacked>(all.data + share.col * all.stride, all.stride, cols - share.col);
  }
  float top = -INFINITY;
  bool tiny = false;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    top = share.col + i < cols ? fmaxf(top, log_alpha[i]) : top;
    tiny |= log_alpha[i] < kTinyLogAlpha;
  }
  top = across_lanes(top, Max{});
  constexpr bool kUsual = kPacked && !kCounts;
  const bool dominant = args.counts.rows > 0 && 4 * fast_exp(top) > args.totals[0].alpha;
  const ColumnSums sums = dominant || top > kLargeLogAlpha || __any_sync(kAllLanes, tiny)
                              ? sum_share_in_float64<kUsual>(args, share, log_alpha, dominant)
                              : sum_share<float, kPacked, kCounts>(args, share, log_alpha);
#pragma unroll
  for (int i = 0; i < 4; ++i) by_warp[warp][4 * lane + i] = sums.v[i];
  __syncthreads();

  static_assert(kWarps * kWarp == kTileCols, "one thread writes each column");
  if (tile + threadIdx.x >= cols) return;
  double sum = 0;
  for (int w = 0; w < kWarps; ++w) sum += by_warp[w][threadIdx.x];
  if (args.chunks == 1) {
    args.grad_log_alpha[tile + threadIdx.x] = static_cast<float>(sum);
  } else {
    args.partials[chunk * cols + tile + threadIdx.x] = sum;
  }
}

}  // namespace

int64_t backward_chunks(int64_t rows, int64_t cols) {
  const int64_t wanted = ceil_div(24 * sm_count(), ceil_div(cols, kTileCols) + (cols == 0));
  return clamp(ceil_div(rows, kWarps * kRowsInFlight), 1, clamp(wanted, 1, 512));
}

void backward(const Backward& args, Stream stream) {
  const int64_t cols = args.counts.cols, tiles = ceil_div(cols, kTileCols);
  const bool packed = is_packed(args.counts) && is_packed(args.log_alpha);
  const auto kernel = args.grad_counts
                          ? (packed ? gradients<true, true> : gradients<false, true>)
                          : (packed ? gradients<true, false> : gradients<false, false>);
  launch(kernel, {tiles * args.chunks, kWarps * kWarp, stream}, args, static_cast<unsigned>(tiles),
         ceil_div(args.counts.rows, args.chunks * kWarps));
  if (args.chunks > 1)
    launch_column_sum(args.partials, args.chunks, cols, args.grad_log_alpha, stream);
}

}  // namespace kg::dirichlet
