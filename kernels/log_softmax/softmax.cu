// Each warp holds one segment of a row in registers from reading it to writing it, so the speed is
// that of a copy. A row spans part of a warp, a block or, on Hopper, a cluster of up to 16 blocks.
// A longer row is read twice: once for its segments' summaries, and once to be written.

#include "softmax.h"

#include "../common/exchange.cuh"
#include "../common/runs.cuh"
#include "segment.cuh"

namespace kg::softmax {
namespace {

constexpr int kUsualWarps = 4, kUsualThreads = kUsualWarps * kWarp, kTinyRowsPerThread = 8;

// Single loads of 16-bit values each take a register while they are in flight.
__host__ __device__ constexpr int most_warps(Form form) { return form == Form::kSingle ? 20 : 32; }

// A row that does not fit on chip is read twice.
enum class Pass { kOnly, kSummarise, kWrite };

struct Split {
  int lanes;
  unsigned blocks;  // for each row
  int64_t segments;
  Pass pass;
  Summary *of_segments, *of_rows;
};

template <typename In, typename T, Form kForm, int kStripes>
__device__ __forceinline__ void normalise_segment(const Rows& rows, const Split& split, int lanes) {
  const bool several = kStripes == kSegmentStripes && split.segments > 1;
  const WarpExchange exchange(split.pass == Pass::kOnly ? split.blocks : 1);
  int64_t row = Team(lanes).index(), segment = 0;
  if (several) {
    row = blockIdx.x / split.blocks;
    segment = int64_t{blockIdx.x % split.blocks} * (blockDim.x / kWarp) + threadIdx.x / kWarp;
  }
  const int64_t first = segment * kSegmentCols<T>;
  const int cols = clamp(rows.cols - first, 0, kSegmentCols<T>);
  const In* from = static_cast<const In*>(rows.data) + rows.axes.offset(row) + first;
  Segment<T, kForm, kStripes> held(from, row < rows.count ? cols : 0,
                                   (cols + kStripeCols<T> - 1) / kStripeCols<T>, lanes);

  Summary summary = several && split.pass == Pass::kWrite ? split.of_rows[row] : held.summarise();
  if (several && split.pass == Pass::kSummarise) {
    if (cols && threadIdx.x % kWarp == 0)
      split.of_segments[row * split.segments + segment] = summary;
    return;
  }
  if (several && split.pass == Pass::kOnly) {
    summary = merge(exchange.gather(summary, segment), int(split.segments));
  }
  T* out = static_cast<T*>(rows.out) + row * rows.cols + first;
  rows.logarithm ? held.write(out, Result<true>(summary)) : held.write(out, Result<false>(summary));
}

// Single loads have simpler addresses if the compiler knows that a whole warp takes the row.
template <typename In, typename T, Form kForm, int kStripes>
__global__ void __launch_bounds__(most_warps(kForm) * kWarp)
    normalise_rows(const __grid_constant__ Rows rows, const Split split) {
  if (kStripes > 1 || (kForm == Form::kSingle && split.lanes == kWarp))
    return normalise_segment<In, T, kForm, kStripes>(rows, split, kWarp);
  normalise_segment<In, T, kForm, kStripes>(rows, split, split.lanes);
}

// For rows that fill a half or a quarter of a word. A thread takes several.
template <typename T, int kCols>
__global__ void __launch_bounds__(kUsualThreads)
    normalise_tiny_rows(const __grid_constant__ Rows rows) {
  struct alignas(kCols * sizeof(T)) Row {
    T values[kCols];
  } held[kTinyRowsPerThread] = {};
  const int64_t first = int64_t{blockIdx.x} * kTinyRowsPerThread * kUsualThreads + threadIdx.x;
  const auto for_each = [&](auto f) {
#pragma unroll
    for (int n = 0; n < kTinyRowsPerThread; ++n) {
      if (const int64_t index = first + n * kUsualThreads; index < rows.count) f(held[n], index);
    }
  };
  for_each([&](Row& row, int64_t index) { row = static_cast<const Row*>(rows.data)[index]; });
  with_flag(rows.logarithm, [&]<bool kLogarithm>(std::bool_constant<kLogarithm>) {
    for_each([&](Row row, int64_t index) {
      float top = -FLT_MAX, terms[kCols];
#pragma unroll
      for (const T value : row.values) top = fmaxf(top, value);
#pragma unroll
      for (int i = 0; i < kCols; ++i) terms[i] = fast_exp(float(row.values[i]) - top);
      const Result<kLogarithm> result({top, tree_of_values<kCols>(terms)});
#pragma unroll
      for (T& value : row.values) value = T(result(value));
      static_cast<Row*>(rows.out)[index] = row;
    });
  });
}

__global__ void merge_segments(const Summary* of_segments, Summary* of_rows, int64_t rows,
                               int64_t segments) {
  const int64_t row = Team(kWarp).index();
  let_next_kernel_start();
  if (row >= rows) return;
  const Summary summary = merge(of_segments + row * segments, segments);
  if (threadIdx.x % kWarp == 0) of_rows[row] = summary;
}

// The blocks that hold a row, or 0 if it does not fit on chip.
int blocks_for(int64_t segments, int most_warps) {
  if (segments > kMostClusterBlocks * most_warps) return 0;
  return power_of_two(ceil_div(segments, kUsualWarps), kMostClusterBlocks);
}

template <typename In, typename T, Form kForm>
void run(const Rows& rows, Scratch& scratch, Stream stream) {
  const int64_t stripes = ceil_div(rows.cols, kStripeCols<T>);
  Split split{power_of_two(ceil_div(rows.cols, Word<T>::kSize), kWarp), 1,
              ceil_div(stripes, kSegmentStripes)};
  auto kernel = normalise_rows<In, T, kForm, kSegmentStripes>;
  if constexpr (kForm != Form::kShifted) {
    if (stripes <= 4)
      kernel = stripes == 1 ? normalise_rows<In, T, kForm, 1> : normalise_rows<In, T, kForm, 4>;
  }
  if (split.segments == 1)
    return launch(kernel, team_grid(rows.count, split.lanes, stream), rows, split);

  if (const int blocks = blocks_for(split.segments, most_warps(kForm))) {
    split.blocks = blocks;
    Grid grid{rows.count * blocks, int(ceil_div(split.segments, blocks)) * kWarp, stream};
    grid.cluster = blocks;
    if (cluster_fits(kernel, grid)) return launch(kernel, grid, rows, split);
  }
  split.blocks = ceil_div(split.segments, kUsualWarps);
  split.of_rows =
      static_cast<Summary*>(scratch.take(rows.count * (split.segments + 1) * sizeof(Summary)));
  split.of_segments = split.of_rows + rows.count;
  const Grid grid{rows.count * split.blocks, kUsualThreads, stream};
  split.pass = Pass::kSummarise;
  launch(kernel, grid, rows, split);
  merge_rows(split.of_segments, split.of_rows, rows.count, split.segments, stream);
  split.pass = Pass::kWrite;
  launch(kernel, grid, rows, split);
}

// Staging short rows in shared memory leaves no lane idle, but its long code takes some
// microseconds to fetch.
bool suits_staging(const Rows& rows) {
  const int64_t row_bytes = rows.cols * bytes_of(rows.dtype);
  const bool fills_warp =
      row_bytes > kLineBytes && 8 * rows.cols >= 7 * power_of_two(rows.cols, 128);
  return rows.cols <= 16 || (rows.cols <= 128 && rows.count * row_bytes > 16 << 20 && !fills_warp);
}

// Shifted words are quicker than single loads for 16-bit rows of over four stripes. In float32, the
// row must be too long for one block's single loads, and still fit in a cluster.
template <typename T>
bool suits_shifting(int64_t cols) {
  const int64_t stripes = ceil_div(cols, kStripeCols<T>);
  const int64_t in_block = kSegmentStripes * most_warps(Form::kSingle);
  return sizeof(T) == 2 ? stripes > 4
                        : in_block < stripes && stripes <= kMostClusterBlocks * in_block;
}

// For rows that lie one after the other and are not whole words.
template <typename T>
void run_dense(const Rows& rows, Scratch& scratch, Stream stream) {
  constexpr int kHalfWord = Word<T>::kSize / 2;
  const bool aligned = is_aligned(rows.data);
  if (aligned && (rows.cols == 2 || rows.cols == kHalfWord)) {
    const Grid grid{ceil_div(rows.count, kTinyRowsPerThread * kUsualThreads), kUsualThreads,
                    stream};
    launch(rows.cols == 2 ? normalise_tiny_rows<T, 2> : normalise_tiny_rows<T, kHalfWord>, grid,
           rows);
  } else if (suits_staging(rows)) {
    const Slabs slabs{rows.count, rows.cols, 1};
    normalise(RowsOfSlabs{rows.data, rows.dtype, slabs, rows.out, rows.logarithm}, scratch, stream);
  } else if (aligned && suits_shifting<T>(rows.cols)) {
    run<T, T, Form::kShifted>(rows, scratch, stream);
  } else {
    run<T, T, Form::kSingle>(rows, scratch, stream);
  }
}

}  // namespace

void merge_rows(const Summary* of_segments, Summary* of_rows, int64_t rows, int64_t segments,
                Stream stream) {
  launch(merge_segments, team_grid(rows, kWarp, stream), of_segments, of_rows, rows, segments);
}

void normalise(const Rows& rows, Scratch& scratch, Stream stream) {
  with_element(rows.dtype, [&]<typename In>(In) {
    with_flag(rows.widen, [&]<bool kWiden>(std::bool_constant<kWiden>) {
      using T = std::conditional_t<kWiden, float, In>;
      constexpr int kSize = Word<T>::kSize;
      const bool packed =
          rows.cols % kSize == 0 && is_aligned(rows.data) && rows.axes.strides_divide_by(kSize);
      const bool dense = rows.axes.used == 1 && rows.axes.strides[0] == rows.cols;
      if (!packed && !kWiden && dense) return run_dense<In>(rows, scratch, stream);
      packed ? run<In, T, Form::kPacked>(rows, scratch, stream)
             : run<In, T, Form::kSingle>(rows, scratch, stream);
    });
  });
}

}  // namespace kg::softmax
