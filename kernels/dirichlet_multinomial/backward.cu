// grad_counts[b,v]  = g[b] (digamma(n + a) - digamma(N + A))
// grad_log_alpha[v] = a sum over b of g[b] (digamma(n + a) - digamma(a) - digamma(N + A) +
// digamma(A))
//
// A block owns a strip of columns, and takes batches of rows. A thread keeps to one column, and
// several threads share each column of a narrow strip. The terms in N and A are worked out once for
// each row. A second launch adds the blocks of a strip.
//
// A block that holds a large a works in float64, because the factor a magnifies what the differences
// lose. So does one whose a makes up nearly all of A, where the two differences nearly cancel, and
// one with a tiny a, where n / a could overflow. Memory bounds the float32 path.

#include "../common/column_sum.cuh"
#include "../common/divisor.cuh"
#include "../common/tune.h"
#include "dirichlet.h"
#include "gamma.cuh"

namespace kg::dirichlet {
namespace {

constexpr int kMostThreads = 256, kThreadsPerSm = 1024, kMostSharing = 128;
constexpr int kSteps = 16;          // the rows of a batch that a thread takes
constexpr int kPitch = kSteps + 4;  // between two threads' rows in shared memory
constexpr float kTinyLogAlpha = -20.0f, kLargeLogAlpha = 4.6f, kDominantShare = 0.9f;

struct Split {
  int width;        // of a strip
  Divisor sharing;  // the threads of each column
  unsigned strips;
  int64_t chunks;  // the blocks of each strip
  double* partials;
};

// A thread with no column of its own repeats another's work, and writes nothing.
struct Place {
  int64_t col;
  int rank;  // among the threads of that column
  bool writes;
};

// Every thread gets the same bits.
__device__ double sum_over_block(double value) {
  __shared__ double by_warp[kMostThreads / kWarp];
  value = across_lanes(value, Add{});
  __syncthreads();
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  double sum = 0;
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) sum += by_warp[warp];
  return sum;
}

// The terms of a batch's rows that all columns share.
template <typename Real, bool kCounts>
class RowTerms {
 public:
  double own_sum = 0;  // of g (digamma(N + A) - digamma(A)), over the rows that this thread filled

  __device__ RowTerms(const Divisor& sharing, double alpha_total)
      : sharing_(sharing), alpha_total_(alpha_total), whole_(alpha_total) {}

  // Rows past the end get a gradient of zero. All threads of the block must call it together.
  __device__ void fill(const Backward& args, int64_t first_row, int rows) {
    constexpr int kLoads = sizeof(Real) == 4 ? 4 : 1;
    const int count = kSteps * sharing_.value;
    __syncthreads();
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += kLoads * blockDim.x) {
      float g[kLoads] = {};
      Real total[kLoads] = {};
#pragma unroll
      for (int i = 0, own = first; i < kLoads; ++i, own += blockDim.x) {
        if (own >= rows) break;
        const int64_t row = first_row + own;
        g[i] = args.grad.data[row * args.grad.stride];
        total[i] = args.totals.counts[row];
        if constexpr (sizeof(Real) == 8) {
          total[i] += args.totals.counts_rest[row];
          if (alpha_total_ == 0) whole_ = DigammaFrom<Real>(args.totals.alpha[row]);
        }
      }
      Real sum = 0;
#pragma unroll
      for (int i = 0, own = first; i < kLoads; ++i, own += blockDim.x) {
        if (own >= count) break;
        const int step = sharing_.into(own), at = (own - step * sharing_.value) * kPitch + step;
        const auto whole = whole_.at(total[i]);
        grads(0)[at] = g[i];
        if (kCounts) digammas(0)[at] = whole.value;
        sum += own < rows ? g[i] * whole.step : 0;
      }
      own_sum += sum;
    }
    __syncthreads();
  }

  // By step, for the threads of that rank.
  __device__ float* grads(int rank) const {
    extern __shared__ float4 shared[];
    return reinterpret_cast<float*>(shared + rank * (kPitch / 4));
  }

  __device__ Real* digammas(int rank) const {
    return reinterpret_cast<Real*>(grads(sharing_.value)) + rank * kPitch;
  }

 private:
  const Divisor& sharing_;
  double alpha_total_;
  DigammaFrom<Real> whole_;
};

// This thread's share of grad_log_alpha. In float64, an `alpha_total` of zero takes each row's own.
template <typename Real, bool kCounts>
__device__ double sum_column(const Backward& args, const Split& split, const Place& place,
                             float log_alpha, double alpha_total) {
  const Matrix& counts = args.counts;
  const int sharing = split.sharing.value, batch = kSteps * sharing;
  const DigammaFrom<Real> digamma(exponential(Real(log_alpha)));
  RowTerms<Real, kCounts> terms(split.sharing, alpha_total);
  double sum = 0;
#pragma unroll 1
  for (int64_t first_row = int64_t{blockIdx.x / split.strips} * batch; first_row < counts.rows;
       first_row += split.chunks * batch) {
    const int rows = min(counts.rows - first_row, int64_t{batch});
    const int steps = split.sharing.into(rows - place.rank + sharing - 1);
    const int64_t row = first_row + place.rank, stride = sharing * counts.row_stride;
    const float* from = counts.data + row * counts.row_stride + place.col * counts.col_stride;
    float n[kSteps];
    if (rows == batch) {
#pragma unroll
      for (int i = 0; i < kSteps; ++i, from += stride) n[i] = __ldg(from);
    } else {
#pragma unroll
      for (int i = 0; i < kSteps; ++i, from += stride) n[i] = i < steps ? __ldg(from) : 0.0f;
    }
    terms.fill(args, first_row, rows);

    float* to = args.grad_counts + row * counts.cols + place.col;
    const int written = place.writes ? steps : 0;
    Real batch_sum = 0;
#pragma unroll
    for (int i = 0; i < kSteps; ++i, to += sharing * counts.cols) {
      const float grad = terms.grads(place.rank)[i];
      const auto own = digamma.at(n[i]);
      batch_sum += grad * own.step;
      n[i] = kCounts ? grad * (own.value - terms.digammas(place.rank)[i]) : 0;
      if (kCounts && i < written) __stcs(to, n[i]);
    }
    sum += batch_sum;
  }
  const double whole = sum_over_block(terms.own_sum);
  return digamma.a * (place.rank == 0 ? sum - whole : sum);
}

template <bool kCounts>
__device__ __noinline__ double sum_column_in_float64(const Backward& args, const Split& split,
                                                     Place place, float log_alpha, bool dominant) {
  // The forward pass may have rounded A to float32, and alike for every row. Only one strip can
  // hold a dominant a, so few blocks add it up again.
  double alpha_total = 0;
  if (__syncthreads_or(dominant)) {
    const Vector& all = args.log_alpha;
    for (int64_t v = threadIdx.x; v < all.size; v += blockDim.x) {
      alpha_total += exp(double{all.data[v * all.stride]});
    }
    alpha_total = sum_over_block(alpha_total);
  }
  return sum_column<double, kCounts>(args, split, place, log_alpha, alpha_total);
}

template <bool kCounts>
__global__ void __launch_bounds__(kMostThreads, kThreadsPerSm / kMostThreads)
    gradients(const __grid_constant__ Backward args, const __grid_constant__ Split split) {
  __shared__ double by_thread[kMostThreads];
  let_next_kernel_start();
  const int64_t cols = args.counts.cols;
  const int64_t col = int64_t{blockIdx.x % split.strips} * split.width + threadIdx.x % split.width;
  const uint32_t rank = threadIdx.x / split.width, sharing = split.sharing.value;
  const Place place{min(col, cols - 1), int(min(rank, sharing - 1)), col < cols && rank < sharing};

  const float log_alpha = args.log_alpha.data[place.col * args.log_alpha.stride];
  const double alpha_total = args.counts.rows ? args.totals.alpha[0] : 1;
  const bool dominant = fast_exp(log_alpha) > kDominantShare * alpha_total;
  by_thread[threadIdx.x] =
      __syncthreads_or(dominant || log_alpha > kLargeLogAlpha || log_alpha < kTinyLogAlpha)
          ? sum_column_in_float64<kCounts>(args, split, place, log_alpha, dominant)
          : sum_column<float, kCounts>(args, split, place, log_alpha, alpha_total);
  __syncthreads();
  if (rank || !place.writes) return;
  double sum = 0;
  for (int other = 0; other < sharing; ++other) sum += by_thread[threadIdx.x + other * split.width];
  if (split.chunks == 1) {
    args.grad_log_alpha[col] = static_cast<float>(sum);
  } else {
    split.partials[blockIdx.x / split.strips * cols + col] = sum;
  }
}

}  // namespace

void backward(const Backward& args, Scratch& scratch, Stream stream) {
  const int64_t rows = args.counts.rows, cols = args.counts.cols;
  if (cols == 0) return;
  const int most = tune("D_THREADS", kMostThreads);
  const int64_t strips = ceil_div(cols, most);
  const int width = strips == 1 ? cols : round_up(ceil_div(cols, strips), kWarp);
  const int sharing = strips == 1 ? min(most / width, kMostSharing) : 1;
  const int threads = round_up(width * sharing, kWarp);
  const int64_t blocks = tune("D_WAVES", 2) * sm_count() * (kThreadsPerSm / threads);
  const int64_t chunks = clamp(ceil_div(rows, kSteps * sharing), 1, max(blocks / strips, int64_t{1}));
  Split split{width, Divisor(sharing), static_cast<unsigned>(strips), chunks};
  if (chunks > 1) split.partials = static_cast<double*>(scratch.take(chunks * cols * sizeof(double)));
  Grid grid{strips * chunks, threads, stream};
  grid.shared_bytes = sharing * kPitch * (sizeof(float) + (args.grad_counts ? sizeof(double) : 0));
  launch(args.grad_counts ? gradients<true> : gradients<false>, grid, args, split);
  if (chunks > 1) launch_column_sum(split.partials, chunks, cols, args.grad_log_alpha, stream);
}

}  // namespace kg::dirichlet
