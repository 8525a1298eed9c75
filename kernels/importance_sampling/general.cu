// The same sums as narrow.cu, for any number of columns and components.
//
// A team of lanes shares out the columns of eight rows. It scores them against the table of
// densities, a few components at a time and at two multiply-adds for each value, and then adds them
// to its own sums. Rows of up to 4,096 columns stay in registers for that, while the block's next
// rows are copied to shared memory. Memory bounds it for a few components, and instructions for
// more.

#include <algorithm>

#include "../common/element.cuh"
#include "weigh.cuh"

namespace kg::importance {
namespace {

constexpr int kLeastThreads = 128;
// That a block may have on every GPU that this build is for.
constexpr int kLeastSharedBytes = (KG_TENSOR_CORES ? 99 : 64) << 10;

// Shared memory holds the teams' sums, the fold's buffers, the sums of w x and the tile.
struct Split {
  int threads, tile_rows;
  int weighted_start, tile_start, end;
  bool copies;      // whether the tile passes through shared memory
  float* weighted;  // the sums of w x of rows that are not held
};

// Brings the teams' sums to a common top, and adds them.
__device__ void write_partial(const TeamSums* sums, const float* weighted, const Table& table,
                              bool distant, int64_t dim, double* partial) {
  const int team_shift = __ffs(table.lanes) - 1, teams = blockDim.x >> team_shift;
  float top = kLowestTop;
  for (int team = threadIdx.x % kWarp; team < teams; team += kWarp)
    top = fmaxf(top, sums[team].top);
  top = across_lanes(top, Max{});
  const int lanes = min(teams, kWarp), shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
#pragma unroll 1
  for (int64_t first = 0; first < kFields + dim; first += blockDim.x >> shift) {
    const int64_t field = first + (threadIdx.x >> shift), col = field - kFields;
    const bool is_column = 0 <= col && col < dim;
    const int64_t own_col = col >> team_shift, owner = col & (table.lanes - 1);
    const double centre =
        is_column && !distant ? table.proposal()[table.place(owner, own_col)].x : 0;
    const float* of_teams = weighted + own_col * blockDim.x + owner;
    double sum = 0;
    for (int team = lane; team < teams; team += lanes) {
      const TeamSums own = sums[team];
      const float scale = fast_exp2(own.top - top);
      sum += scale * (is_column             ? of_teams[team << team_shift] + centre * own.weight
                      : field == kSquareSum ? scale * own.square
                                            : own.weight);
    }
    sum = across_lanes(sum, Add{}, 1, lanes);
    if (lane == 0 && col < dim) partial[field] = field == kTop ? top : sum;
  }
}

template <typename Rows>
constexpr int kThreadsOf = std::max(Rows::kMostLanes, kLeastThreads);

template <typename Rows>
__global__ void __launch_bounds__(kThreadsOf<Rows>, Rows::kThreadsPerSm / kThreadsOf<Rows>)
    weigh_general(const __grid_constant__ Matrix x, const __grid_constant__ Table table,
                  const __grid_constant__ Split split, double* partials) {
  uint8_t *shared = dynamic_shared(), *room = shared + split.tile_start;
  let_next_kernel_start();
  const int lanes = Rows::kMostLanes > 1 ? table.lanes : 1, lane = threadIdx.x & (lanes - 1);
  const int teams = split.tile_rows / kTeamRows, team = threadIdx.x >> (__ffs(lanes) - 1);
  TeamSums* by_team = reinterpret_cast<TeamSums*>(shared);
  Fold<2 * Rows::kPairs> fold(lanes, reinterpret_cast<float*>(by_team + teams));
  float* weighted = Rows::kIsHeld ? reinterpret_cast<float*>(shared + split.weighted_start)
                                  : split.weighted + blockIdx.x * table.own_cols * blockDim.x;
  for (int64_t own = 0; own < table.own_cols; ++own) weighted[own * blockDim.x + threadIdx.x] = 0;

  const auto tile_at = [&](int64_t row) {
    return Tile{x.data + row * x.row_stride, int(min(x.rows - row, int64_t{split.tile_rows}))};
  };
  const auto start_copy_at = [&](int64_t row) {
    if (!split.copies || row >= x.rows) return;
    const Tile tile = tile_at(row);
    start_run(room, tile.first, tile.count * int(x.cols));
  };
  // The samples were complete before the table's kernel started.
  int64_t first = int64_t{blockIdx.x} * split.tile_rows;
  start_copy_at(first);
  wait_for_previous_kernel();
  const int64_t place = table.place(lane);
  Rows rows(x, table, lanes);
  rows.seek(table.proposal() + place);
  const bool distant = table.has_distant();
  const float common_bias = table.common_bias();

  TeamSums sums{kLowestTop};
  with_flag(distant, [&]<bool kDistant>(std::bool_constant<kDistant>) {
#pragma unroll 1
    while (first < x.rows) {
      Tile tile = tile_at(first);
      first += int64_t{gridDim.x} * split.tile_rows;
      Column q;
      const int turn = opaque(fold.turn());
#pragma unroll
      for (int r = 0; r < kTeamRows; ++r) {
        const int row = (r ^ turn) * teams + team;
        tile.rows[r] = min(row, tile.count - 1), q[r] = row < tile.count ? 0 : -INFINITY;
      }
      const auto start_next = [&] {
        if (split.copies) __syncthreads();
        start_copy_at(first);
      };
      if (split.copies) {
        finish_runs();
        tile.first = place_of_run(room, tile.first);
        rows.take_copy(tile);
      } else {
        rows.take(tile);
      }
      if (Rows::kIsHeld) start_next();  // the room is free already
      add_rows<kDistant>(rows, q, table, place, common_bias, fold, sums, weighted + threadIdx.x);
      if (!Rows::kIsHeld) start_next();
    }
  });
  if (lane == 0) by_team[team] = sums;
  __syncthreads();
  write_partial(by_team, weighted, table, distant, x.cols,
                partials + blockIdx.x * (kFields + x.cols));
}

struct Plan {
  Table table;
  Split split;
  int64_t blocks, scratch_floats;
  void (*kernel)(Matrix, Table, Split, double*);
};

template <typename Rows>
constexpr Split split_without_tile(int lanes, int64_t own_cols) {
  const int threads = std::max(lanes, kLeastThreads), teams = threads / lanes;
  const int fold_floats = Fold<2 * Rows::kPairs>::shared_floats(lanes, threads);
  const int start = round_up(teams * sizeof(TeamSums) + fold_floats * sizeof(float), kLineBytes);
  const int end = start + Rows::kIsHeld * own_cols * threads * sizeof(float);
  return {threads, teams * kTeamRows, start, end, end};
}

template <typename Rows>
Plan plan_with(const Problem& p) {
  static_assert(split_without_tile<Rows>(Rows::kMostLanes, 16).end <= kLeastSharedBytes);
  const Matrix& x = p.samples;
  const int lanes = power_of_two(ceil_div(x.cols, Rows::kColsPerLane), Rows::kMostLanes);
  const Table table{lanes, Rows::kPitch, ceil_div(x.cols, lanes),
                    round_up(ceil_div(p.mix_weights.size, 2), Rows::kPairs)};
  Split split = split_without_tile<Rows>(lanes, table.own_cols);
  const int64_t end = split.tile_start +
                      room_for_run(min(split.tile_rows * x.cols, int64_t{1} << 20) * sizeof(float));
  // The grid depends on the sizes alone, so that every layout gives the same bits. Each block takes
  // 1 KiB more than it asks for.
  const int64_t fitting = (most_shared_bytes() + 1024) / (end + 1024);
  const int64_t at_once = sm_count() * clamp(fitting, 1, Rows::kThreadsPerSm / split.threads);
  const int64_t blocks = min(ceil_div(x.rows, split.tile_rows), at_once);
  split.copies = fitting && (x.cols == 1 || x.col_stride == 1) && x.row_stride == x.cols;
  if (split.copies) split.end = end;
  const int64_t scratch_floats = Rows::kIsHeld ? 0 : blocks * split.threads * table.own_cols;
  return {table, split, blocks, scratch_floats, weigh_general<Rows>};
}

Plan plan_for(const Problem& p) {
  const int64_t cols = p.samples.cols;
  if (cols == 0 || cols > 16 * HeldRows<16>::kMostLanes) return plan_with<LongRows>(p);
  if (cols <= 2) return plan_with<HeldRows<2>>(p);
  if (cols <= 4) return plan_with<HeldRows<4>>(p);
  return cols <= 8 * HeldRows<8>::kMostLanes ? plan_with<HeldRows<8>>(p)
                                             : plan_with<HeldRows<16>>(p);
}

int64_t blocks_for(const Problem& p) { return plan_for(p).blocks; }

void launch_general(const Problem& p, int64_t blocks, double* partials, Scratch& scratch,
                    Stream stream) {
  auto [table, split, _, floats, kernel] = plan_for(p);
  if (floats) split.weighted = static_cast<float*>(scratch.take(floats * sizeof(float)));
  make_table(table, p, scratch, stream);
  launch(kernel, {blocks, split.threads, stream, /*early=*/true, split.end}, p.samples, table,
         split, partials);
}

}  // namespace

const Pass kGeneral{blocks_for, launch_general};

}  // namespace kg::importance
