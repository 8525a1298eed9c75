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

template <typename Real>
struct RowSums {
  Real terms, counts, largest, alpha;
};

// The sums of the row `first_row + lane % kRows`. Rows past the end repeat the last one.
template <typename Real, int kRows, bool kPacked>
__device__ RowSums<Real> sum_rows(const Forward& args, const Team& team, int64_t first_row) {
  const Matrix& counts = args.counts;
  const float* rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    rows[r] = counts.data + min(first_row + r, counts.rows - 1) * counts.row_stride;
  }
  const auto load = [&](int64_t col) {
    Step<kRows> step;
    const int64_t left = counts.cols - col, stride = args.log_alpha.stride;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float* first = rows[r] + column_offset<kPacked>(col, counts.col_stride);
      step.counts[r] = stream_quad<kPacked>(first, counts.col_stride, left);
    }
    step.log_alpha =
        load_quad<kPacked>(args.log_alpha.data + column_offset<kPacked>(col, stride), stride, left);
    return step;
  };

  Real sums[3 * kRows + 1] = {};
  Real *terms = sums, *total = sums + kRows, *largest = sums + 2 * kRows, &alpha = sums[3 * kRows];
  int64_t col = 4 * team.lane;
  Step<kRows> next;
  if (col < counts.cols) next = load(col);
  while (col < counts.cols) {
    const Step<kRows> step = next;
    const int64_t left = counts.cols - col;
    col += 4 * team.size;
    if (col < counts.cols) next = load(col);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Real a = exponential(Real(step.log_alpha[i]));
      const Real base = LiftedLgamma<Real>(a).value;
      if (kPacked || i < left) alpha += a;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Real n = step.counts[r][i];
        const LiftedLgamma<Real> moved(a + n);
        terms[r] += moved.value - base;
        total[r] += n;
        if (n != 0) largest[r] += moved.largest;
      }
    }
  }
  team.reduce(sums, Add{});

  RowSums<Real> mine{terms[0], total[0], largest[0], alpha};
#pragma unroll
  for (int r = 1; r < kRows; ++r) {
    if (team.lane % kRows == r) mine = {terms[r], total[r], largest[r], alpha};
  }
  mine.terms *= LiftedLgamma<Real>::kUnit;
  mine.largest *= LiftedLgamma<Real>::kUnit;
  return mine;
}

template <typename Real>
__device__ void write_row(const Forward& args, int64_t row, Real value, const RowSums<Real>& sums) {
  args.log_likelihood[row] = static_cast<float>(value);
  if (args.totals) args.totals[row] = {sums.counts, sums.alpha};
}

template <int kRows, bool kPacked>
__device__ __noinline__ void redo_in_float64(const Forward& args, Team team, int64_t first_row,
                                             bool writes) {
  const RowSums<double> sums = sum_rows<double, kRows, kPacked>(args, team, first_row);
  if (!writes) return;
  const double value = sums.terms - lifted_lgamma_step(sums.alpha, sums.counts);
  write_row(args, first_row + team.lane, value, sums);
}

template <int kRows>
constexpr int kLargestTeam = kRows == 1 ? 1024 : 256;

template <int kRows, bool kPacked>
__global__ void __launch_bounds__(kLargestTeam<kRows>, kRows == 1 ? 1 : 3)
    log_likelihood(const __grid_constant__ Forward args, int team_size, float rounding) {
  const Team team(team_size);
  const int64_t first_row = team.index() * kRows;
  const RowSums<float> sums = sum_rows<float, kRows, kPacked>(args, team, first_row);

  const float whole = lifted_lgamma_step(sums.alpha, sums.counts);
  const float value = sums.terms - whole;
  const float error = rounding * (sums.largest + fabsf(whole));
  const bool stands = error <= kErrorAllowed * (1.0f + fabsf(value)) && isfinite(value);
  const bool writes = team.lane < kRows && first_row + team.lane < args.counts.rows;
  if (writes && stands) write_row(args, first_row + team.lane, value, sums);
  // Every warp of a team holds the same sums, so they all vote alike.
  if (__any_sync(kAllLanes, !stands)) {
    redo_in_float64<kRows, kPacked>(args, team, first_row, writes && !stands);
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
