// Each warp holds one segment of a row in registers from reading it to writing it, so the speed is
// that of a copy. A row spans part of a warp, a block or, on Hopper, a cluster of up to 16 blocks.
// A longer row is read twice: once for its segments' summaries, and once to be written.

#include "softmax.h"

#include "../common/exchange.cuh"
#include "segment.cuh"

namespace kg::softmax {
namespace {

constexpr int kUsualWarps = 4;
constexpr int kMostStagedCols = 128;  // of rows that are not whole words

// Single loads of 16-bit values each take a register while they are in flight.
__host__ __device__ constexpr int most_warps(Form form) { return form == Form::kSingle ? 20 : 32; }

struct Split {
  int lanes;
  unsigned blocks;  // for each row
  int64_t segments;
  Pass pass;
  Summary *of_segments, *of_rows;
};

template <typename In, typename T, Form kForm, int kStripes>
__device__ __forceinline__ void normalise_segment(const Rows& rows, const Split& split, int lanes) {
  constexpr int kStripeCols = kWarp * Word<T>::kSize, kSegmentCols = kSegmentStripes * kStripeCols;
  const bool several = kStripes == kSegmentStripes && split.segments > 1;
  const WarpExchange exchange(split.pass == Pass::kOnly ? split.blocks : 1);
  int64_t row = Team(lanes).index(), segment = 0;
  if (several) {
    row = blockIdx.x / split.blocks;
    segment = int64_t{blockIdx.x % split.blocks} * (blockDim.x / kWarp) + threadIdx.x / kWarp;
  }
  const int64_t first = segment * kSegmentCols;
  const int cols = clamp(rows.cols - first, 0, kSegmentCols);
  const In* from = static_cast<const In*>(rows.data) + rows.axes.offset(row) + first;
  Segment<T, kForm, kStripes> held(from, row < rows.count ? cols : 0,
                                   (cols + kStripeCols - 1) / kStripeCols, lanes);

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

__global__ void merge_segments(const Summary* of_segments, Summary* of_rows, int64_t rows,
                               int64_t segments) {
  const int64_t row = Team(kWarp).index();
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
  const int64_t stripes = ceil_div(rows.cols, kWarp * Word<T>::kSize);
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
  const Grid grid{rows.count * split.blocks, kUsualWarps * kWarp, stream};
  split.pass = Pass::kSummarise;
  launch(kernel, grid, rows, split);
  merge_rows(split.of_segments, split.of_rows, rows.count, split.segments, stream);
  split.pass = Pass::kWrite;
  launch(kernel, grid, rows, split);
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
      if (!packed && !kWiden && dense && rows.cols <= kMostStagedCols) {
        const Slabs slabs{rows.count, rows.cols, 1};
        return normalise(RowsOfSlabs{rows.data, rows.dtype, slabs, rows.out, rows.logarithm},
                         scratch, stream);
      }
      // Single loads are as quick for a short row, and for float32 once a row is read twice.
      const int64_t stripes = ceil_div(rows.cols, kWarp * kSize);
      const bool suits =
          stripes > 4 && (kSize == 8 || stripes <= kSegmentStripes * kMostClusterBlocks *
                                                       most_warps(Form::kSingle));
      if (!packed && !kWiden && dense && is_aligned(rows.data) && suits) {
        return run<In, In, Form::kShifted>(rows, scratch, stream);
      }
      packed ? run<In, T, Form::kPacked>(rows, scratch, stream)
             : run<In, T, Form::kSingle>(rows, scratch, stream);
    });
  });
}

}  // namespace kg::softmax
