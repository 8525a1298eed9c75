// out[b] = lgamma(A) - lgamma(N + A) + sum over v of lgamma(n[b,v] + a[v]) - lgamma(a[v]),
// with a = exp(log_alpha), A the sum of a, and N the sum of the row's counts.
//
// A team walks along kRows rows at once, so that a column's a and lgamma(a) are worked out once
// for all of them. It sums in float32 and keeps a bound on its rounding error. A row whose terms
// cancel too far for that bound (large a, or one count that dwarfs the rest) is done again in
// float64. Memory bounds the first pass, and the float64 units the second.

#include "../common/quad.cuh"
#include "../common/team.cuh"
#include "dirichlet.h"
#include "gamma.cuh"

namespace kg::dirichlet {
namespace {

// A float32 result stands if its worst-case error is below this, times 1 + |result|.
constexpr float kErrorAllowed = 3e-5f;

template <int kRows>
struct Step {
  Quad log_alpha, counts[kRows];
};

// One thread's way along its rows, four columns at a step. Rows past the end repeat the last one.
template <int kRows, bool kPacked>
class Walk {
 public:
  __device__ Walk(const Forward& args, const Team& team, int64_t first_row)
      : args_(args), span_(4 * team.size), unread_(args.counts.cols - 4 * team.lane) {
    const Matrix& counts = args.counts;
    const float* column = counts.data + column_offset<kPacked>(4 * team.lane, counts.col_stride);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      rows_[r] = column + min(first_row + r, counts.rows - 1) * counts.row_stride;
    }
    log_alpha_ = args.log_alpha.data + column_offset<kPacked>(4 * team.lane, args.log_alpha.stride);
  }

  // Starts the next step's loads, and returns how many of its columns exist.
  __device__ int load(Step<kRows>& step) {
    if (unread_ <= 0) return 0;
    const int present = kPacked ? 4 : static_cast<int>(min(unread_, int64_t{4}));
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      step.counts[r] = stream_quad<kPacked>(rows_[r], args_.counts.col_stride, present);
      rows_[r] += column_offset<kPacked>(span_, args_.counts.col_stride);
    }
    step.log_alpha = load_quad<kPacked>(log_alpha_, args_.log_alpha.stride, present);
    log_alpha_ += column_offset<kPacked>(span_, args_.log_alpha.stride);
    unread_ -= span_;
    return present;
  }

 private:
  const Forward& args_;
  const float *rows_[kRows], *log_alpha_;
  int span_;
  int64_t unread_;
};

// `moved` and `base` add the lifted lgamma of n + a and of a, over the counts that are not zero:
// the others would cancel, and only leave their rounding behind.
template <typename Real>
struct RowSums {
  Real moved, base, counts, alpha;
};

// The sums of the row `first_row + lane % kRows`.
template <typename Real, int kRows, bool kPacked>
__device__ RowSums<Real> sum_rows(const Forward& args, const Team& team, int64_t first_row) {
  Real sums[3 * kRows + 1] = {};
  Real *moved = sums, *base = sums + kRows, *total = sums + 2 * kRows, &alpha = sums[3 * kRows];
  const auto add = [&](const Step<kRows>& step, int present) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Real a = exponential(Real(step.log_alpha[i])), lifted = lifted_lgamma(a);
      if (kPacked || i < present) alpha += a;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float n = step.counts[r][i];
        const Real nonzero = __saturatef(fabsf(n) * 0x1p100f);
        moved[r] += nonzero * lifted_lgamma(a + n);
        base[r] += nonzero * lifted;
        total[r] += n;
      }
    }
  };

  Walk<kRows, kPacked> walk(args, team, first_row);
  Step<kRows> even, odd;
  if constexpr (sizeof(Real) == 4 && kPacked) {
    // One step's loads are in flight while the other is added.
    for (int present = walk.load(even); present;) {
      present = walk.load(odd);
      add(even, 4);
      if (!present) break;
      present = walk.load(even);
      add(odd, 4);
    }
  } else {
    while (const int present = walk.load(even)) add(even, present);
  }
  team.reduce(sums, Add{});

  RowSums<Real> mine{moved[0], base[0], total[0], alpha};
#pragma unroll
  for (int r = 1; r < kRows; ++r) {
    // Written as `== r`, this becomes an indexed read and moves the sums to local memory.
    if (team.lane % kRows >= r) mine = {moved[r], base[r], total[r], alpha};
  }
  mine.moved *= kLiftedUnit<Real>;
  mine.base *= kLiftedUnit<Real>;
  return mine;
}

template <typename Real>
__device__ void write_row(const Forward& args, int64_t row, Real value, const RowSums<Real>& sums) {
  args.log_likelihood[row] = static_cast<float>(value);
  if (!args.totals.alpha) return;
  const float counts = static_cast<float>(sums.counts);
  args.totals.alpha[row] = sums.alpha;
  args.totals.counts[row] = counts;
  args.totals.counts_rest[row] = static_cast<float>(sums.counts - counts);
}

// Bound by arithmetic, so one form serves every layout.
template <int kRows>
__device__ __noinline__ void redo_in_float64(const Forward& args, Team team, int64_t first_row,
                                             bool writes) {
  const RowSums<double> sums = sum_rows<double, kRows, false>(args, team, first_row);
  if (!writes) return;
  const double value = sums.moved - sums.base - lifted_lgamma_step(sums.alpha, sums.counts);
  write_row(args, first_row + team.lane, value, sums);
}

template <int kRows>
constexpr int kLargestTeam = kRows == 1 ? 1024 : 256;

template <int kRows, bool kPacked>
__global__ void __launch_bounds__(kLargestTeam<kRows>, kRows == 1 ? 1
                                                       : kPacked  ? 3
                                                                  : 2)
    log_likelihood(const __grid_constant__ Forward args, int team_size, float rounding) {
  const Team team(team_size);
  const int64_t first_row = team.index() * kRows;
  const RowSums<float> sums = sum_rows<float, kRows, kPacked>(args, team, first_row);

  const float whole = lifted_lgamma_step(sums.alpha, sums.counts);
  const float value = sums.moved - sums.base - whole;
  const float error = rounding * (sums.moved + sums.base + fabsf(whole));
  const bool stands = error <= kErrorAllowed * (1.0f + fabsf(value)) && isfinite(value);
  const bool writes = team.lane < kRows && first_row + team.lane < args.counts.rows;
  if (writes && stands) write_row(args, first_row + team.lane, value, sums);
  // Every warp of a team holds the same sums, so they all vote alike.
  if (__any_sync(kAllLanes, !stands)) {
    redo_in_float64<kRows>(args, team, first_row, writes && !stands);
  }
}

template <int kRows>
void launch_rows(const Forward& args, Stream stream) {
  const int64_t teams = ceil_div(args.counts.rows, kRows), cols = args.counts.cols;
  const int size = team_size(teams, cols, kRows, kLargestTeam<kRows>);
  // The special functions' error, and a quarter of an ulp of the sum for each term a thread adds.
  const float rounding = 0x1p-21f + 0x1p-26f * static_cast<float>(ceil_div(cols, size));
  const bool packed = is_packed(args.counts) && is_packed(args.log_alpha);
  launch(packed ? log_likelihood<kRows, true> : log_likelihood<kRows, false>,
         team_grid(teams, size, stream), args, size, rounding);
}

}  // namespace

void forward(const Forward& args, Stream stream) {
  // Sharing columns saves instructions, but leaves a small input too few threads.
  const int64_t rows = args.counts.rows;
  if (rows >= 8 * sm_count() && rows * args.counts.cols >= (1 << 21)) {
    launch_rows<4>(args, stream);
  } else {
    launch_rows<1>(args, stream);
  }
}

}  // namespace kg::dirichlet
