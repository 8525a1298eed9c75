// grad_counts[b,v]  = g[b] (digamma(n + a) - digamma(N + A))
// grad_log_alpha[v] = a sum over b of g[b] (digamma(n + a) - digamma(a) - digamma(N + A) +
// digamma(A))
//
// A block owns a strip of columns, and takes batches of rows. A thread keeps to one column, and
// several threads share each column of a narrow strip. The terms in N and A are worked out once for
// each row. If a strip has several blocks, a second launch adds them.
//
// A block that holds a large a works in float64, because the factor a magnifies what the
// differences lose. So does one whose a makes up nearly all of A, where the two differences nearly
// cancel, and one with a tiny a, where n / a could overflow. Instructions bound it, or memory where
// the counts are in the table of step_table.cuh.

#include "../common/column_sum.cuh"
#include "../common/divisor.cuh"
#include "../common/quad.cuh"
#include "dirichlet.h"
#include "step_table.cuh"

namespace kg::dirichlet {
namespace {

constexpr int kMostThreads = 256, kThreadsPerSm = 768, kMostSharing = 64, kMostBatchRows = 2048;
constexpr int kMostSmall = 1 << 18;  // counts
constexpr int kLeastSteps = 8;       // a step is one row for each thread
constexpr float kTinyLogAlpha = -20.0f, kLargeLogAlpha = 5.5f, kDominantShare = 0.9f;

struct Split {
  int width;        // of a strip
  Divisor sharing;  // the threads of each column
  int batch_steps;  // a power of two
  unsigned strips;
  int64_t chunks, chunk_rows;  // the blocks of each strip
  double* partials;

  // Between two ranks' terms in shared memory.
  __host__ __device__ int pitch() const { return batch_steps + 4; }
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

  __device__ RowTerms(const Split& split, double alpha_total)
      : sharing_(split.sharing), pitch_(split.pitch()), alpha_total_(alpha_total) {}

  // Rows past the end get a gradient of zero. All threads of the block must call it together.
  __device__ void fill(const Backward& args, int64_t first_row, int rows, int steps) {
    constexpr int kLoads = sizeof(Real) == 4 ? 4 : 1;
    const int count = steps * sharing_.value;
    __syncthreads();
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += kLoads * blockDim.x) {
      float g[kLoads] = {};
      Real total[kLoads] = {}, alpha_total = alpha_total_;
#pragma unroll
      for (int i = 0, own = first; i < kLoads; ++i, own += blockDim.x) {
        if (own >= rows) break;
        const int64_t row = first_row + own;
        g[i] = args.grad.data[row * args.grad.stride];
        total[i] = args.totals.counts[row];
        if constexpr (sizeof(Real) == 8) {
          total[i] += args.totals.counts_rest[row];
          if (alpha_total_ == 0) alpha_total = args.totals.alpha[row];
        }
      }
      const DigammaFrom<Real> from_alpha(alpha_total);
      Real sum = 0;
#pragma unroll
      for (int i = 0, own = first; i < kLoads; ++i, own += blockDim.x) {
        if (own >= count) break;
        const int step = sharing_.into(own), at = (own - step * sharing_.value) * pitch_ + step;
        const auto whole = from_alpha.at(total[i]);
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
    return reinterpret_cast<float*>(shared + rank * (pitch_ / 4));
  }

  __device__ Real* digammas(int rank) const {
    return reinterpret_cast<Real*>(grads(sharing_.value)) + rank * pitch_;
  }

 private:
  const Divisor& sharing_;
  int pitch_;
  double alpha_total_;
};

// This thread's share of grad_log_alpha. In float64, an `alpha_total` of zero takes each row's own.
template <typename Real, bool kCounts>
__device__ double sum_column(const Backward& args, const Split& split, const Place& place,
                             float log_alpha, double alpha_total) {
  const Matrix& counts = args.counts;
  constexpr int kLoads = sizeof(Real) == 8 ? 4 : kCounts ? 8 : 16;
  // Several float64 digammas at once would spill registers, and the loads would wait for that.
  constexpr int kAtOnce = sizeof(Real) == 8 ? 1 : kLoads;
  const int sharing = split.sharing.value;
  const int64_t first_row = blockIdx.x / split.strips * split.chunk_rows,
                row = first_row + place.rank;
  const int rows = min(counts.rows - first_row, split.chunk_rows);
  const int steps = (rows + sharing - 1) / sharing,
            own_steps = (rows - place.rank + sharing - 1) / sharing;
  const float* from = counts.data + row * counts.row_stride + place.col * counts.col_stride;
  const int64_t stride = sharing * counts.row_stride;
  const auto load = [&](int step, float (&n)[kLoads]) {
    if (step + kLoads < steps) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i, from += stride) n[i] = __ldg(from);
    } else {
#pragma unroll
      for (int i = 0; i < kLoads; ++i, from += stride)
        n[i] = step + i < own_steps ? __ldg(from) : 0.0f;
    }
  };
  float even[kLoads], odd[kLoads];
  load(0, even);

  const DigammaFrom<Real> digamma(exponential(Real(log_alpha)));
  RowTerms<Real, kCounts> terms(split, alpha_total);
  float* to = args.grad_counts + row * counts.cols + place.col;
  StepTable<Real> table(terms.digammas(0), digamma, !kCounts && steps >= 4 * kTableSize);
  double sum = 0;
  const auto add = [&](int step, float (&n)[kLoads]) {
    const int at = step & (split.batch_steps - 1), written = place.writes ? own_steps - step : 0;
    const Quad* grads = reinterpret_cast<const Quad*>(terms.grads(place.rank) + at);
    Real own_sum = 0;
    if (step + kLoads <= steps && table.has(n)) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) own_sum += grads[i / 4][i % 4] * table[n[i]];
      sum += own_sum;
      return;
    }
#pragma unroll kAtOnce
    for (int i = 0; i < kLoads; ++i, to += sharing * counts.cols) {
      if (i % kLeastSteps == 0 && step + i >= steps) break;
      const float grad = grads[i / 4][i % 4];
      const auto own = digamma.at(n[0]);
#pragma unroll
      for (int j = 1; j < kLoads; ++j) n[j - 1] = n[j];
      own_sum += grad * own.step;
      if (kCounts && i < written)
        __stcs(to, float(grad * (own.value - terms.digammas(place.rank)[at + i])));
    }
    sum += own_sum;
  };
  // One set of loads is in flight while the other is added.
#pragma unroll 1
  for (int step = 0; step < steps; step += 2 * kLoads) {
    if ((step & (split.batch_steps - 1)) == 0) {
      const int count = min((steps - step + kLeastSteps - 1) & -kLeastSteps, split.batch_steps);
      terms.fill(args, first_row + step * sharing, min(rows - step * sharing, count * sharing),
                 count);
    }
    const bool more = step + kLoads < steps;
    if (more) load(step + kLoads, odd);
    add(step, even);
    if (!more) break;
    load(step + 2 * kLoads, even);
    add(step + kLoads, odd);
  }
  const double whole = sum_over_block(terms.own_sum);
  return digamma.a * (place.rank == 0 ? sum - whole : sum);
}

template <bool kCounts>
__device__ __forceinline__ double sum_column_in_float64(const Backward& args, const Split& split,
                                                        Place place, float log_alpha,
                                                        bool dominant) {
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
  // A column's first eight threads each add every eighth share, and then the first adds theirs.
  const auto add_shares = [&](int apart, int end) {
    double sum = 0;
#pragma unroll 8
    for (int other = rank; other < end; other += apart)
      sum += by_thread[threadIdx.x + (other - rank) * split.width];
    return sum;
  };
  __syncthreads();
  if (rank < 8) by_thread[threadIdx.x] = add_shares(8, sharing);
  __syncthreads();
  if (rank || !place.writes) return;
  const double sum = add_shares(1, min(sharing, 8u));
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
  // Large blocks waste fewer threads on a narrow input, and small ones share a wide one out better.
  const int most = cols < kMostThreads ? kMostThreads : kMostThreads / 2;
  int width = cols <= most ? cols : round_up(ceil_div(cols, ceil_div(cols, most)), kWarp);
  int sharing = cols <= most ? min(most / width, kMostSharing) : 1;
  // A small input takes strips so narrow that one block has all rows. That saves a launch.
  const bool is_small = rows <= 2 * kLeastSteps * kMostSharing && rows * cols <= kMostSmall;
  if (is_small) {
    sharing = power_of_two(ceil_div(rows, kLeastSteps), kMostSharing);
    width = min(cols, int64_t{kMostThreads / sharing});
  }
  const int64_t strips = ceil_div(cols, width);
  const int threads = round_up(width * sharing, kWarp);
  const int64_t blocks = sm_count() * (kThreadsPerSm / threads);
  // One wave of blocks where that fills the GPU, and otherwise enough for the last to matter
  // little.
  const int64_t wanted = is_small                ? 1
                         : blocks >= 16 * strips ? blocks / strips
                                                 : max(3 * blocks / strips, int64_t{1});
  const int64_t chunk_rows =
      round_up(clamp(ceil_div(rows, wanted), 1, 1 << 30), kLeastSteps * sharing);
  const int64_t chunks = max(ceil_div(rows, chunk_rows), int64_t{1});
  const int batch_steps = power_of_two(kMostBatchRows / sharing / 2 + 1, 256);
  Split split{width,  Divisor(sharing), batch_steps, static_cast<unsigned>(strips),
              chunks, chunk_rows};
  if (chunks > 1)
    split.partials = static_cast<double*>(scratch.take(chunks * cols * sizeof(double)));
  Grid grid{strips * chunks, threads, stream};
  const int terms = sharing * split.pitch(),
            doubles = args.grad_counts ? terms : kTableSize * threads;
  grid.shared_bytes = terms * sizeof(float) + doubles * sizeof(double);
  launch(args.grad_counts ? gradients<true> : gradients<false>, grid, args, split);
  if (chunks > 1) launch_column_sum(split.partials, chunks, cols, args.grad_log_alpha, stream);
}

}  // namespace kg::dirichlet
