// The same sums as narrow.cu, for any number of columns and components.
//
// A block copies a tile of rows to shared memory. A team of lanes
// shares out the columns of eight rows: it scores them against the table of densities, a group of
// components at a time, and then adds them to its own sums. Rows that are not contiguous, or too
// long, are read where they lie. Instructions bound it.

#include "general.cuh"

#include "../common/element.cuh"

namespace kg::importance {
namespace {

constexpr int kLeastThreads = 128, kMostThreads = 512, kMostColsPerLane = 12, kMostSlots = 6;

// Relative to the team's largest weight so far.
struct alignas(16) TeamSums {
  float top, weight, square;
};

// Starts to copy the tile whose runs begin at that row of their stripes. Rows past the end are
// zero.
__device__ const float* start_tile(const Matrix& x, const Split& split, int64_t first,
                                   uint8_t* room) {
  const float* from = x.data + first * x.cols;
  const int64_t apart = split.stripe_rows * x.cols;
  if (split.stripes_with(first + split.run_rows - 1) == kTableRows) {
    return start_runs<kTableRows>(room, split.run_bytes, from, apart, split.run_rows * x.cols);
  }
  for (int i = threadIdx.x; i < kTableRows * split.run_bytes / 16; i += blockDim.x)
    reinterpret_cast<float4*>(room)[i] = {};
  __syncthreads();
  const float* held = nullptr;
#pragma unroll 1
  for (int r = kTableRows - 1; r >= 0; --r) {
    const int64_t left = min(split.stripe_rows, x.rows - r * split.stripe_rows) - first;
    const int count = clamp(left, 0, split.run_rows) * x.cols;
    held = start_run(room + r * split.run_bytes, from + r * apart, count);
  }
  return held;
}

// Adds a team's eight rows to its sums. Row r exists if r XOR the lane's turn is below `present`.
// As in narrow.cu, the samples are summed relative to the centre unless a component is distant.
template <int kSlots, typename Rows, typename Index>
__device__ __forceinline__ void add_rows(const Rows& rows, int present,
                                         const OwnColumns<Index>& own, const Table& table,
                                         bool distant, Fold<kSlots>& fold, TeamSums& sums,
                                         float* weighted) {
  float q[kTableRows] = {};
  struct Column {
    float2 terms;
    float values[kTableRows];
  };
  const auto read_with_proposal = [&](Index col) {
    Column column{__ldca(table.proposal + col)};
    rows.read(col, column.values);
    return column;
  };
  own.for_each(read_with_proposal, [&](Index col, Column column) {
    auto& [proposal, y] = column;
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) {
      y[r] -= proposal.x;
      q[r] = fmaf(y[r] * proposal.y, y[r] * proposal.y, q[r]);
    }
    if (!distant) rows.keep_shifted(col, y);
  });
#pragma unroll
  for (int r = 0; r < kTableRows; ++r) q[r] = (r ^ fold.turn()) < present ? q[r] : -INFINITY;

  float top = sums.top, weights[kTableRows] = {};
  const float4* pairs = distant ? table.far : table.near;
#pragma unroll 1
  for (int group = 0; group < table.groups; ++group, pairs += table.padded_cols * (kSlots / 2)) {
    float scores[kTableRows][kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; s += 2) {
      const float2 bias =
          __ldca(reinterpret_cast<const float2*>(table.bias) + group * (kSlots / 2) + s / 2);
#pragma unroll
      for (int r = 0; r < kTableRows; ++r)
        scores[r][s] = q[r] + bias.x, scores[r][s + 1] = q[r] + bias.y;
    }
    distant ? score_group<true>(pairs, rows, own, scores)
            : score_group<false>(pairs, rows, own, scores);
    fold.add(scores, [&]<int kRows>(std::integral_constant<int, kRows>) {
      const float before = top;
#pragma unroll
      for (int n = 0; n < kRows * kSlots; ++n) top = fmaxf(top, scores[n / kSlots][n % kSlots]);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        weights[r] *= fast_exp2(before - top);
#pragma unroll
        for (float score : scores[r]) weights[r] += fast_exp2(score - top);
      }
    });
  }
  fold.spread(top, weights);

  const float scale = fast_exp2(sums.top - top);
  float square = 0;
#pragma unroll
  for (float weight : weights) square = fmaf(weight, weight, square);
  sums = {top, fmaf(sums.weight, scale, tree_of_values<kTableRows>(weights)),
          fmaf(sums.square * scale, scale, square)};
  const auto read_with_sum = [&](Index col) {
    Column column{{weighted[col]}};
    rows.read_shifted(col, column.values);
    return column;
  };
  own.for_each(read_with_sum, [&](Index col, const Column& column) {
    float sums[2] = {};
#pragma unroll
    for (int r = 0; r < kTableRows; ++r)
      sums[r % 2] = fmaf(weights[r], column.values[r], sums[r % 2]);
    weighted[col] = fmaf(column.terms.x, scale, sums[0] + sums[1]);
  });
}

// Brings the teams' sums to a common top, and adds them.
__device__ void write_partial(const TeamSums* sums, int teams, const float* weighted,
                              const float2* centres, int64_t dim, double* partial) {
  float top = kLowestTop;
  for (int team = threadIdx.x % kWarp; team < teams; team += kWarp)
    top = fmaxf(top, sums[team].top);
  top = across_lanes(top, Max{});
  const int lanes = min(teams, kWarp), shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
#pragma unroll 1
  for (int64_t first = 0; first < kFields + dim; first += blockDim.x >> shift) {
    const int64_t field = first + (threadIdx.x >> shift), col = field - kFields;
    const bool is_column = 0 <= col && col < dim;
    const double centre = is_column && centres ? centres[col].x : 0;
    double sum = 0;
    for (int team = lane; team < teams; team += lanes) {
      const TeamSums own = sums[team];
      const float scale = fast_exp2(own.top - top);
      sum += scale * (is_column             ? weighted[team * dim + col] + centre * own.weight
                      : field == kSquareSum ? scale * own.square
                                            : own.weight);
    }
    sum = across_lanes(sum, Add{}, 1, lanes);
    if (lane == 0 && col < dim) partial[field] = field == kTop ? top : sum;
  }
}

template <int kSlots, bool kCopied>
__global__ void __launch_bounds__(kMostThreads, 1)
    weigh_general(const __grid_constant__ Matrix x, const __grid_constant__ Table table,
                  const __grid_constant__ Split split, double* partials) {
  using Index = std::conditional_t<kCopied, int, int64_t>;
  uint8_t* shared = dynamic_shared();
  let_next_kernel_start();
  const Index dim = x.cols;
  const int shift = __ffs(split.lanes) - 1, teams = blockDim.x >> shift,
            team = threadIdx.x >> shift;
  const OwnColumns<Index> own(split.lanes, dim);
  TeamSums* by_team = reinterpret_cast<TeamSums*>(shared);
  Fold<kSlots> fold(split.lanes, reinterpret_cast<float*>(by_team + teams));
  uint8_t* room = shared + split.own_bytes;
  float* by_column = kCopied ? reinterpret_cast<float*>(room + kTableRows * split.run_bytes)
                             : split.weighted + blockIdx.x * teams * dim;
  float* weighted = by_column + team * dim;
  for (Index col = own.lane; col < dim; col += own.lanes) weighted[col] = 0;

  // The samples were complete before the table's kernel started.
  int64_t first = int64_t{blockIdx.x} * split.run_rows;
  const float* tile = kCopied ? start_tile(x, split, first, room) : nullptr;
  wait_for_previous_kernel();
  bool distant = false;
  for (int64_t pair = threadIdx.x; pair < table.groups * (kSlots / 2); pair += blockDim.x)
    distant |= table.distant[pair];
  distant = __syncthreads_or(distant);
  const float2* centres = distant ? nullptr : table.proposal;

  TeamSums sums{kLowestTop};
  while (true) {
    if (kCopied) finish_runs();
#pragma unroll 1
    for (int row = team; row < split.run_rows; row += teams) {
      const int present = split.stripes_with(first + row);
      if constexpr (kCopied) {
        add_rows(CopiedRows(tile + row * dim, split, fold.turn()), present, own, table, distant,
                 fold, sums, weighted);
      } else {
        add_rows(RowsInPlace(x, split, first + row, fold.turn(), centres), present, own, table,
                 distant, fold, sums, weighted);
      }
    }
    if (!split.stripes_with(first += int64_t{gridDim.x} * split.run_rows)) break;
    if (!kCopied) continue;
    __syncthreads();
    tile = start_tile(x, split, first, room);
  }
  if (own.lane == 0) by_team[team] = sums;
  __syncthreads();
  write_partial(by_team, teams, by_column, centres, dim,
                partials + blockIdx.x * (kFields + x.cols));
}

// A group costs about as much as its components and one and a half more.
int slots_for(int64_t components) {
  const auto cost = [&](int slots) { return ceil_div(components, slots) * (2 * slots + 3); };
  int best = 2;
  for (int slots = 4; slots <= kMostSlots; slots += 2)
    best = cost(slots) < cost(best) ? slots : best;
  return best;
}

int64_t bytes_with_tile(const Problem& p, const Split& split) {
  return split.own_bytes + int64_t{kTableRows} * split.run_bytes +
         split.threads / split.lanes * p.samples.cols * sizeof(float);
}

// It depends on the sizes alone, so that every layout gives the same bits.
Split split_for(const Problem& p) {
  const Matrix& x = p.samples;
  Split split{power_of_two(ceil_div(x.cols, kMostColsPerLane), kMostThreads)};
  split.threads = max(split.lanes, kLeastThreads);
  split.stripe_rows = round_up(ceil_div(x.rows, kTableRows), kWarp);
  split.whole_stripes = x.rows / split.stripe_rows,
  split.last_stripe_rows = x.rows % split.stripe_rows;
  const int teams = split.threads / split.lanes, sms = sm_count(),
            most_blocks = kMostThreads / split.threads;
  const int64_t passes = min(kMostColsPerLane / max(x.cols, int64_t{1}),
                             split.stripe_rows / (teams * most_blocks * sms));
  split.run_rows = teams * max(passes, int64_t{1});
  split.run_bytes = room_for_run(min(split.run_rows * x.cols, int64_t{1} << 20) * sizeof(float));
  const int fold_floats =
      split.lanes > kWarp ? split.threads / kWarp * Fold<kMostSlots>::kFloatsPerWarp : 0;
  split.own_bytes = round_up(teams * sizeof(TeamSums) + fold_floats * sizeof(float), kLineBytes);
  // Each block takes 1 KiB more than it asks for.
  const int64_t fitting = (most_shared_bytes() + 1024) / (bytes_with_tile(p, split) + 1024);
  split.blocks = min(ceil_div(min(split.stripe_rows, x.rows), split.run_rows),
                     sms * clamp(fitting, 1, most_blocks));
  return split;
}

int64_t blocks_for(const Problem& p) { return split_for(p).blocks; }

void launch_general(const Problem& p, int64_t blocks, double* partials, Scratch& scratch,
                    Stream stream) {
  const Matrix& x = p.samples;
  Split split = split_for(p);
  const bool copied = x.cols > 0 && (x.cols == 1 || x.col_stride == 1) && x.row_stride == x.cols &&
                      bytes_with_tile(p, split) <= most_shared_bytes();
  if (!copied) {
    split.weighted = static_cast<float*>(
        scratch.take(blocks * split.threads / split.lanes * x.cols * sizeof(float)));
  }
  const Table table = make_table(p, slots_for(p.mix_weights.size), split.lanes, scratch, stream);
  Grid grid{blocks, split.threads, stream, /*early=*/true};
  grid.shared_bytes = copied ? bytes_with_tile(p, split) : split.own_bytes;
  with_flag(copied, [&]<bool kCopied>(std::bool_constant<kCopied>) {
    constexpr decltype(&weigh_general<2, kCopied>) kBySlots[] = {
        weigh_general<2, kCopied>, weigh_general<4, kCopied>, weigh_general<6, kCopied>};
    launch(kBySlots[table.slots / 2 - 1], grid, x, table, split, partials);
  });
}

}  // namespace

const Pass kGeneral{blocks_for, launch_general};

}  // namespace kg::importance
