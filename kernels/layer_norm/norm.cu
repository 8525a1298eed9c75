// Each warp holds one segment of a row in registers from reading it to writing it, so the speed is
// that of a copy. A row spans part of a warp, a block or, on Hopper, a cluster of up to 16 blocks.
// A longer row is read twice.

#include "norm.h"

#include "../common/exchange.cuh"
#include "../common/runs.cuh"
#include "segment.cuh"

namespace kg::norm {
namespace {

constexpr int kThreads = 128, kUsualWarps = 16, kMostWarps = 32, kFewestLanes = 8;
// Up to this many rows, the weights are prefetched. With more they are cached, and it costs time.
constexpr int kFewRows = 256;

enum class Pass { kOnly, kSummarise, kWrite };

// A block takes several rows of one segment each, or several segments of one row.
struct Plan {
  Cut cut;
  unsigned blocks;  // of a row
  Pass pass;
  Moments *of_segments, *of_rows;
};

// Asks for a block's columns of a weight or a bias, so that writing need not wait for them.
template <typename T>
__device__ void prefetch(const void* vector, int64_t first, int cols) {
  const int col = threadIdx.x * (kLineBytes / sizeof(T));  // no thread holds more than a line
  if (vector && col < cols) prefetch_line(static_cast<const T*>(vector) + first + col);
}

// Threads that hold fewer words need fewer registers, and more of them keep the memory busy.
constexpr int blocks_per_sm(int words) { return KG_HOPPER && words < kMostWords ? 10 : 8; }

template <typename T, bool kPacked, bool kSeveral, int kWords>
__global__ void __launch_bounds__(kSeveral ? kMostWarps * kWarp : kThreads,
                                  kSeveral ? 1 : blocks_per_sm(kWords))
    normalise_rows(const __grid_constant__ Rows rows, const __grid_constant__ Plan plan) {
  const Cut& cut = plan.cut;
  const WarpExchange exchange(kSeveral && plan.pass == Pass::kOnly ? plan.blocks : 1);
  const int lanes = kSeveral || !kPacked ? kWarp : cut.lanes;
  const int team = threadIdx.x >> (__ffs(lanes) - 1), teams = blockDim.x >> (__ffs(lanes) - 1);
  const int64_t row = kSeveral ? blockIdx.x / plan.blocks : int64_t{blockIdx.x} * teams + team;
  const int first_segment = kSeveral ? blockIdx.x % plan.blocks * teams : 0;
  const int segment = kSeveral ? first_segment + team : 0;
  const int64_t col = int64_t{segment} * cut.segment_cols, first = row * rows.cols + col;
  const int cols = kSeveral ? cut.cols_of(segment) : row < rows.count ? rows.cols : 0;
  const bool leads = cols && (threadIdx.x & (lanes - 1)) == 0;
  if (rows.count <= kFewRows) {
    const int64_t start = int64_t{first_segment} * cut.segment_cols;
    const int count = clamp(rows.cols - start, 0, teams * cut.segment_cols);
    prefetch<T>(rows.weight, start, count), prefetch<T>(rows.bias, start, count);
  }

  const T* data =
      static_cast<const T*>(rows.data) + (kPacked ? rows.axes.offset(row) + col : first);
  Segment<T, kPacked, kWords> held(data, cols, lanes);
  Moments moments =
      kSeveral && plan.pass == Pass::kWrite ? plan.of_rows[row] : held.moments(rows.centred);
  if (kSeveral && plan.pass == Pass::kSummarise) {
    if (leads) plan.of_segments[row * cut.segments + segment] = moments;
    return;
  }
  if (kSeveral && plan.pass == Pass::kOnly) {
    moments = merge<float>(exchange.gather(moments, segment), cut, rows);
  }
  const auto at_segment = [&](const void* vector) {
    return vector ? static_cast<const T*>(vector) + col : nullptr;
  };
  const float rstd = finish_row(rows, row, moments, leads && segment == 0);
  held.write(static_cast<T*>(rows.out) + first, moments.x, rstd, at_segment(rows.weight),
             at_segment(rows.bias));
}

// A row that could never fit on chip has so many segments that a float32 sum would lose bits.
__global__ void merge_segments(const __grid_constant__ Rows rows,
                               const __grid_constant__ Plan plan) {
  const Moments* first = plan.of_segments + int64_t{blockIdx.x} * plan.cut.segments;
  const Moments row = plan.cut.segments > 16 * kMostWarps ? merge<double>(first, plan.cut, rows)
                                                          : merge<float>(first, plan.cut, rows);
  if (threadIdx.x == 0) plan.of_rows[blockIdx.x] = row;
}

template <typename T, bool kPacked>
Cut cut_of(int64_t cols) {
  const int held = kMostWords * Word<T>::kSize;
  const int64_t segments = max(ceil_div(cols, kWarp * held), int64_t{1});
  // Neighbouring lanes read neighbouring words, so too few of them would waste parts of a line.
  const int fewest =
      kPacked ? power_of_two(ceil_div(cols, 2 * Word<T>::kSize), kFewestLanes) : kWarp;
  const int segment_cols = round_up(ceil_div(max(cols, int64_t{1}), segments), 2 * kWarp);
  return {max(power_of_two(ceil_div(cols, held), kWarp), fewest), segment_cols, int(segments),
          int(cols / segment_cols), int(cols % segment_cols)};
}

template <typename T, bool kPacked>
void run(const Rows& rows, Scratch& scratch, Stream stream) {
  Plan plan{cut_of<T, kPacked>(rows.cols), 1};
  const Cut& cut = plan.cut;
  if (cut.segments == 1) {
    // Other float32 rows of so few words are short rows.
    constexpr int kFewWords = kPacked || sizeof(T) == 2 ? kMostWords / 2 : kMostWords;
    const bool few = rows.cols <= kFewWords * cut.lanes * Word<T>::kSize;
    return launch(few ? normalise_rows<T, kPacked, false, kFewWords>
                      : normalise_rows<T, kPacked, false, kMostWords>,
                  {ceil_div(rows.count, kThreads / cut.lanes), kThreads, stream}, rows, plan);
  }

  const auto kernel = normalise_rows<T, kPacked, true, kMostWords>;
  const auto in_blocks = [&](int64_t blocks) {
    return Grid{rows.count * blocks, int(ceil_div(cut.segments, plan.blocks = blocks)) * kWarp,
                stream};
  };
  if (cut.segments <= kMostClusterBlocks * kMostWarps) {
    Grid grid = in_blocks(power_of_two(ceil_div(cut.segments, kUsualWarps), kMostClusterBlocks));
    grid.cluster = plan.blocks;
    if (cluster_fits(kernel, grid)) return launch(kernel, grid, rows, plan);
  }
  const Grid grid = in_blocks(ceil_div(cut.segments, kUsualWarps / 2));
  plan.of_rows =
      static_cast<Moments*>(scratch.take(rows.count * (cut.segments + 1) * sizeof(Moments)));
  plan.of_segments = plan.of_rows + rows.count;
  plan.pass = Pass::kSummarise;
  launch(kernel, grid, rows, plan);
  launch(merge_segments, {rows.count, kWarp, stream}, rows, plan);
  plan.pass = Pass::kWrite;
  launch(kernel, grid, rows, plan);
}

}  // namespace

void normalise(const Rows& rows, Scratch& scratch, Stream stream) {
  const bool packed = are_whole_words(rows.cols, rows.dtype);
  if (!packed && rows.cols <= kLongestShortRow) return normalise_short(rows, stream);
  with_element(rows.dtype, [&]<typename T>(T) {
    (packed ? run<T, true> : run<T, false>)(rows, scratch, stream);
  });
}

}  // namespace kg::norm
