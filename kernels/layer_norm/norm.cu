// Each warp holds one segment of a row in registers from reading it to writing it, so the speed is
// that of a copy. A row spans part of a warp, a block or, on Hopper, a cluster of up to 16 blocks.
// A longer row is read twice. Rows that are not whole words pass through shared memory, so that
// global memory still moves in aligned words.

#include "norm.h"

#include "../common/exchange.cuh"
#include "../common/runs.cuh"
#include "segment.cuh"

namespace kg::norm {
namespace {

constexpr int kThreads = 128, kUsualWarps = 8, kFewestLanes = 8, kTileBytes = 16 << 10;
// Up to this many rows, the weights are prefetched. With more they are cached, and it costs time.
constexpr int kFewRows = 256;
constexpr int kMostWarps = 32;
// What a kernel may have without asking, less the exchange.
constexpr int kMostTileBytes = 42 << 10;

enum class Pass { kOnly, kSummarise, kWrite };

// A block takes several rows of one segment each, or several segments of one row.
struct Plan {
  Cut cut;
  int rows;         // of a block
  unsigned blocks;  // of a row
  Pass pass;
  Moments *of_segments, *of_rows;
};

// Asks for a block's columns of a weight or a bias, so that writing need not wait for them.
template <typename T>
__device__ void prefetch(const void* vector, int64_t first, int cols) {
  const int col = threadIdx.x * (kLineBytes / sizeof(T));  // no thread holds more than a line
  if (!vector || col >= cols) return;
  asm volatile("prefetch.global.L1 [%0];" ::"l"(static_cast<const T*>(vector) + first + col));
}

// Normalises this thread's share of a segment. All threads of the block call it together.
template <typename T, bool kPacked, bool kSeveral>
__device__ __forceinline__ void normalise_segment(const Rows& rows, const Plan& plan, int64_t row,
                                                  int64_t segment, const T* from, T* to,
                                                  const WarpExchange& exchange) {
  const Cut& cut = plan.cut;
  const int cols = kSeveral ? cut.cols_of(segment, rows.cols) : rows.cols;
  const int lanes = kSeveral ? kWarp : cut.lanes;
  const bool centred = rows.means, exists = kSeveral || row < rows.count;
  const bool leads = exists && (threadIdx.x & (lanes - 1)) == 0;
  Segment<T, kPacked> held(from, exists ? cols : 0, lanes);
  const auto at_segment = [&](const void* vector) {
    return vector ? static_cast<const T*>(vector) + segment * cut.segment_cols : nullptr;
  };
  Moments moments =
      kSeveral && plan.pass == Pass::kWrite ? plan.of_rows[row] : held.moments(centred);
  if (kSeveral && plan.pass == Pass::kSummarise) {
    if (leads && cols) plan.of_segments[row * cut.segments + segment] = moments;
    return;
  }
  if (kSeveral && plan.pass == Pass::kOnly) {
    moments = merge<float>(exchange.gather(moments, segment), cut, rows.cols, centred);
  }
  const float rstd = rsqrtf(__fdividef(moments.y, rows.cols) + rows.eps);
  if (leads && segment == 0) {
    rows.rstds[row] = rstd;
    if (centred) rows.means[row] = moments.x;
  }
  held.write(to, moments.x, rstd, at_segment(rows.weight), at_segment(rows.bias));
}

template <typename T, bool kPacked, bool kSeveral>
__global__ void __launch_bounds__(kMostWarps* kWarp)
    normalise_rows(const __grid_constant__ Rows rows, const __grid_constant__ Plan plan) {
  const Cut& cut = plan.cut;
  const WarpExchange exchange(kSeveral && plan.pass == Pass::kOnly ? plan.blocks : 1);
  const int team = threadIdx.x >> (__ffs(cut.lanes) - 1),
            teams = blockDim.x >> (__ffs(cut.lanes) - 1);
  const int64_t row = kSeveral ? blockIdx.x / plan.blocks : int64_t{blockIdx.x} * plan.rows;
  const int64_t segment = kSeveral ? int64_t{blockIdx.x % plan.blocks} * teams : 0;
  const int64_t col = segment * cut.segment_cols, first = row * rows.cols + col;
  const int pitch = kSeveral ? cut.segment_cols : rows.cols;
  const T* data = static_cast<const T*>(rows.data);
  T* out = static_cast<T*>(rows.out) + first;
  const auto run = [&](int index, const T* from, T* to) {
    normalise_segment<T, kPacked, kSeveral>(rows, plan, kSeveral ? row : row + index,
                                            kSeveral ? segment + index : 0, from, to, exchange);
  };
  const int cols = kSeveral ? clamp(rows.cols - col, 0, teams * pitch) : pitch;  // of this block
  if (rows.count <= kFewRows)
    prefetch<T>(rows.weight, col, cols), prefetch<T>(rows.bias, col, cols);
  if constexpr (kPacked) {
    data += kSeveral ? rows.axes.offset(row) + col + team * pitch : rows.axes.offset(row + team);
    run(team, data, out + team * pitch);
  } else {
    const int size = kSeveral ? cols : clamp(rows.count - row, 0, plan.rows) * cols;
    T* tile = start_run(dynamic_shared(), data + first, size);
    finish_runs();
#pragma unroll 1
    for (int index = team; index < (kSeveral ? team + 1 : plan.rows); index += teams) {
      run(index, tile + index * pitch, tile + index * pitch);
    }
    if (kSeveral && plan.pass == Pass::kSummarise) return;
    store_run(out, tile, size);
  }
}

// A row that could never fit on chip has so many segments that a float32 sum would lose bits.
__global__ void merge_segments(Plan plan, int64_t cols, bool centred) {
  const Moments* first = plan.of_segments + blockIdx.x * plan.cut.segments;
  const Moments row = plan.cut.segments > 16 * kMostWarps
                          ? merge<double>(first, plan.cut, cols, centred)
                          : merge<float>(first, plan.cut, cols, centred);
  if (threadIdx.x == 0) plan.of_rows[blockIdx.x] = row;
}

template <typename T, bool kPacked>
Cut cut_of(int64_t cols) {
  const int held = kMostWords * Word<T>::kSize;
  const int64_t segments = max(ceil_div(cols, kWarp * held), int64_t{1});
  // Neighbouring lanes read neighbouring words, so too few of them would waste parts of a line.
  const int fewest = kPacked ? power_of_two(ceil_div(cols, 2 * Word<T>::kSize), kFewestLanes) : 1;
  return {max(power_of_two(ceil_div(cols, held), kWarp), fewest),
          int(round_up(ceil_div(cols, segments), 2 * kWarp)), segments};
}

template <typename T, bool kPacked>
void run(const Rows& rows, Scratch& scratch, Stream stream) {
  Plan plan{cut_of<T, kPacked>(rows.cols), 1, 1};
  const Cut& cut = plan.cut;
  const auto grid_of = [&](int64_t blocks, int threads, int64_t elements) {
    Grid grid{blocks, threads, stream};
    grid.shared_bytes = kPacked ? 0 : elements * sizeof(T) + kLineBytes;
    return grid;
  };
  if (cut.segments == 1) {
    plan.rows = kThreads / cut.lanes;
    if (!kPacked) {  // more rows fill a tile, while that leaves the GPU enough blocks
      const int64_t filling = kTileBytes / (plan.rows * rows.cols * sizeof(T));
      plan.rows *= clamp(min(filling, rows.count / plan.rows / (8 * sm_count())), 1, INT32_MAX);
    }
    const Grid grid = grid_of(ceil_div(rows.count, plan.rows), kThreads, plan.rows * rows.cols);
    return launch(normalise_rows<T, kPacked, false>, grid, rows, plan);
  }

  const auto kernel = normalise_rows<T, kPacked, true>;
  const auto in_blocks = [&](int64_t blocks) {
    const int warps = ceil_div(cut.segments, plan.blocks = blocks);
    return grid_of(rows.count * blocks, warps * kWarp, warps * cut.segment_cols);
  };
  if (cut.segments <= kMostClusterBlocks * kMostWarps) {
    Grid grid = in_blocks(power_of_two(ceil_div(cut.segments, kUsualWarps), kMostClusterBlocks));
    grid.cluster = plan.blocks;
    if (grid.shared_bytes <= kMostTileBytes && cluster_fits(kernel, grid))
      return launch(kernel, grid, rows, plan);
  }
  const Grid grid = in_blocks(ceil_div(cut.segments, kUsualWarps));
  plan.of_rows =
      static_cast<Moments*>(scratch.take(rows.count * (cut.segments + 1) * sizeof(Moments)));
  plan.of_segments = plan.of_rows + rows.count;
  plan.pass = Pass::kSummarise;
  launch(kernel, grid, rows, plan);
  launch(merge_segments, {rows.count, kWarp, stream}, plan, rows.cols, rows.means != nullptr);
  plan.pass = Pass::kWrite;
  launch(kernel, grid, rows, plan);
}

}  // namespace

void normalise(const Rows& rows, Scratch& scratch, Stream stream) {
  with_element(rows.dtype, [&]<typename T>(T) {
    const auto rows_of = are_whole_words(rows.cols, rows.dtype) ? run<T, true> : run<T, false>;
    rows_of(rows, scratch, stream);
  });
}

}  // namespace kg::norm
