// The same sums as narrow.cu, for more than 128 columns and any number of components.
//
// A block takes a tile of rows at a time. Each warp scores eight of them against the table of
// densities; then the threads share out the columns and add the tile to the block's partial
// result. Multiply-adds bound it, or reading the tile twice where the components are few.

#include "table.cuh"

namespace kg::importance {
namespace {

constexpr int kTileRows = kWarps * kTableRows, kBlocksPerSm = 3;
constexpr int kChunksPerSum = 8;  // added in float32 before they join a float64 sum
constexpr int kOwnRows = kTableRows * kGroup / kWarp;

// A warp's rows. Those past the end repeat the last one.
template <bool kUnitStride>
class Rows {
 public:
  __device__ Rows(const Matrix& x, int64_t first) : x_(x), first_(first) {}

  __device__ void load(int64_t chunk, Quad (&values)[kTableRows]) const {
    const int64_t col = chunk * kChunkCols + threadIdx.x % kWarp;
    const int64_t stride = kUnitStride ? 1 : x_.col_stride;
    const int left = min(x_.cols - col, int64_t{kChunkCols});
    const int rows = clamp(x_.rows - first_, 1, kTableRows);
    const float* from = x_.data + min(first_, x_.rows - 1) * x_.row_stride + col * stride;
#pragma unroll
    for (int r = 0; r < kTableRows; ++r, from += r < rows ? x_.row_stride : 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) values[r][i] = i * kWarp < left ? from[i * kWarp * stride] : 0.0f;
    }
  }

  // Each lane asks L2 for one line of the chunk, which may lie in the block's next tile.
  __device__ void prefetch(int64_t chunk, int64_t chunks) const {
    const bool next = chunk >= chunks;
    const int64_t row = first_ + next * gridDim.x * kTileRows + threadIdx.x % kWarp / 4;
    const int64_t col = (chunk - next * chunks) * kChunkCols + threadIdx.x % 4 * kWarp;
    if (!kUnitStride || row >= x_.rows || col >= x_.cols) return;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(x_.data + row * x_.row_stride + col));
  }

 private:
  const Matrix& x_;
  int64_t first_;
};

// Writes log2 w of a warp's rows. Each eight lanes keep the sums of two rows, one component each.
template <typename Rows>
__device__ void score_rows(const Table& table, const Rows& rows, double* log_weights) {
  constexpr int kAhead = 2;
  const int slot = threadIdx.x % kGroup, own = threadIdx.x % kWarp / kGroup * kOwnRows;
  double tops[kOwnRows] = {kLowestTop, kLowestTop};
  float totals[kOwnRows] = {};
  const Entry* entry = table.entries;
#pragma unroll 1
  for (int64_t group = 0; group < table.groups; ++group) {
    double sums[kOwnRows] = {};
#pragma unroll 1
    for (int64_t chunk = 0; chunk < table.chunks;) {
      Scores scores = {};
      float bias = 0;
#pragma unroll 1
      do {
        Quad values[kTableRows];
        rows.load(chunk, values);
        if (group == 0) rows.prefetch(chunk + kAhead, table.chunks);
        bias += entry->bias[slot];
        add_scores(*entry++, values, scores);
      } while (++chunk < table.chunks && chunk % kChunksPerSum);
      fold<kWarp>(scores);
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        float score = scores[i][0];
#pragma unroll
        for (int r = kOwnRows; r < kTableRows; r += kOwnRows)
          score = r == own ? scores[r + i][0] : score;
        sums[i] += double{score} + bias;
      }
    }
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const double raised = fmax(tops[i], sums[i]);
      totals[i] = totals[i] * fast_exp2(tops[i] - raised) + fast_exp2(sums[i] - raised);
      tops[i] = raised;
    }
  }
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    const double top = across_lanes(tops[i], Max{}, 1, kGroup);
    const float total = across_lanes(totals[i] * fast_exp2(tops[i] - top), Add{}, 1, kGroup);
    if (slot == 0) log_weights[own + i] = top + fast_log2(total);
  }
}

template <bool kUnitStride>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    weigh_general(const __grid_constant__ Problem p, const __grid_constant__ Table table,
                  double* partials) {
  static_assert(kTileRows == kWarp, "a lane holds each weight of the tile");
  __shared__ double scores[kTileRows];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const Matrix& x = p.samples;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  double* partial = partials + blockIdx.x * (kFields + x.cols);
  double top = kLowestTop, weight_sum = 0, square_sum = 0;

  const int64_t first_tile = int64_t{blockIdx.x} * kTileRows;
  for (int64_t tile = first_tile; tile < x.rows; tile += int64_t{gridDim.x} * kTileRows) {
    score_rows(table, Rows<kUnitStride>(x, tile + warp * kTableRows), scores + warp * kTableRows);
    __syncthreads();
    const int rows = static_cast<int>(min(x.rows - tile, int64_t{kTileRows}));
    const double score = lane < rows ? scores[lane] : -INFINITY;
    __syncthreads();

    const double raised = fmax(top, across_lanes(score, Max{}));
    const float scale = fast_exp2(top - raised), weight = fast_exp2(score - raised);
    top = raised;
    weight_sum = weight_sum * scale + weight;
    square_sum = square_sum * scale * scale + weight * weight;

    // A tile's average cannot overflow, as its sum could.
    const float share = weight / kTileRows;
    for (int64_t first = warp * kWarp; first < x.cols; first += kThreads) {
      const int64_t d = min(first + lane, x.cols - 1);
      const float* column = x.data + tile * x.row_stride + d * x.col_stride;
      const bool inside = first + lane < x.cols;
      const double before = inside && tile != first_tile ? partial[kFields + d] : 0;
      float values[kTileRows], average = 0;
#pragma unroll
      for (int r = 0; r < kTileRows; ++r) values[r] = r < rows ? column[r * x.row_stride] : 0.0f;
#pragma unroll
      for (int r = 0; r < kTileRows; ++r) average += __shfl_sync(kAllLanes, share, r) * values[r];
      if (inside) partial[kFields + d] = before * scale + double{average} * kTileRows;
    }
  }
  weight_sum = across_lanes(weight_sum, Add{});
  square_sum = across_lanes(square_sum, Add{});
  if (threadIdx.x != 0) return;
  partial[kTop] = top;
  partial[kWeightSum] = weight_sum;
  partial[kSquareSum] = square_sum;
}

int64_t blocks_for(const Problem& p) {
  return clamp(ceil_div(p.samples.rows, kTileRows), 1, kBlocksPerSm * sm_count());
}

void launch_general(const Problem& p, int64_t blocks, double* partials, Scratch& scratch,
                    Stream stream) {
  const Table table = make_table(p, kWarp, scratch, stream);
  launch(p.samples.col_stride == 1 ? weigh_general<true> : weigh_general<false>,
         {blocks, kThreads, stream, /*early=*/true}, p, table, partials);
}

}  // namespace

const Pass kGeneral{blocks_for, launch_general};

}  // namespace kg::importance
