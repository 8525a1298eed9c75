// The softmax over any axis of a contiguous tensor, in the order of segment.cuh.
//
// A block holds one segment of several rows in shared memory. A thread takes a share of a row: the
// same few columns of each of its stripes. A row of one segment is read once, at the speed of a
// copy, and a longer one twice.

#include "../common/slabs.cuh"
#include "segment.cuh"
#include "softmax.h"

namespace kg::softmax {
namespace {

// Turing has only 64 KiB of shared memory.
constexpr int kMostTileBytes = KG_TENSOR_CORES ? 64 << 10 : 32 << 10, kLeastStripCols = 16;

struct Plan {
  Tiling tiling;
  int shares, share_cols;  // of a stripe
  bool logarithm;
  Pass pass;
  Summary *of_segments, *of_rows;
};

template <typename T>
class Share {
 public:
  __device__ Share(const Tile<T>& tile, int row, int share, int cols)
      : first_(tile.row(row) + share * cols * tile.pitch),
        pitch_(tile.pitch),
        cols_(cols),
        left_(tile.length - share * cols),
        turn_(share % 8) {}

  __device__ float top() const {
    float top = -FLT_MAX;
    for_each_eight(
        [&](auto for_each) { for_each([&](int, int at) { top = fmaxf(top, first_[at]); }); });
    return top;
  }

  __device__ float sum(float top) const {
    float groups[4] = {};
#pragma unroll
    for (int group = 0; group < 4; ++group) {
      if (8 * group >= min(cols_, left_)) break;
      float sums[8] = {};
      for_each_stripe(8 * group, [&](auto for_each) {
        for_each([&](int i, int at) { sums[i] += fast_exp(float(first_[at]) - top); });
      });
      groups[group] = tree_of_values<8>(sums);
    }
    return tree_of_values<4>(groups);
  }

  __device__ void write(Summary row, bool logarithm) const {
    with_result_of(row, logarithm, [&](auto result) {
      for_each_eight([&](auto for_each) {
        float values[8];  // read first, since the compiler moves no read above a write
        for_each([&](int i, int at) { values[i] = first_[at]; });
        for_each([&](int i, int at) { first_[at] = T(result(values[i])); });
      });
    });
  }

 private:
  // Calls `f` with a loop over the eight columns from `col` on, once for each stripe.
  template <typename F>
  __device__ __forceinline__ void for_each_stripe(int col, F f) const {
#pragma unroll 1
    for (; col < left_; col += kWarp * Word<T>::kSize) {
      f([&](auto of_element) {
        for_each_turned<8>(left_ - col, turn_,
                           [&](int i, int own) { of_element(i, (col + own) * pitch_); });
      });
    }
  }

  template <typename F>
  __device__ __forceinline__ void for_each_eight(F f) const {
#pragma unroll 1
    for (int col = 0; col < min(cols_, left_); col += 8) for_each_stripe(col, f);
  }

  T* first_;
  int pitch_, cols_, left_, turn_;
};

template <typename T>
__global__ void __launch_bounds__(kMostTileThreads)
    normalise_tiles(const T* x, T* out, const __grid_constant__ Plan plan) {
  extern __shared__ __align__(128) uint8_t shared[];
  const Tiling& tiling = plan.tiling;
  // The second pass starts with the tiles that the first left in L2.
  const uint32_t number = plan.pass == Pass::kWrite ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const Tile<T> tile(tiling, number, x, shared);
  const int rows = tiling.rows.value, items = plan.shares * rows;
  const auto for_each_share = [&](auto f) {
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      const int share = tiling.rows.into(item), row = item - share * rows;
      if (row < tile.rows) f(Share<T>(tile, row, share, plan.share_cols), row, item);
    }
  };
  float *tops = reinterpret_cast<float*>(shared + tiling.bytes), *sums = tops + items;
  Summary* summaries = reinterpret_cast<Summary*>(sums + items);

  if (plan.shares == 1) {
    for_each_share([&](const Share<T>& own, int, int) {
      const float top = own.top();
      own.write({top, own.sum(top)}, plan.logarithm);
    });
    return tile.store(out);
  }
  const auto for_each_row = [&](auto f) {
    __syncthreads();
    for (int row = threadIdx.x; row < tile.rows; row += blockDim.x) f(row);
    __syncthreads();
  };
  if (plan.pass != Pass::kWrite) {
    for_each_share([&](const Share<T>& own, int, int item) { tops[item] = own.top(); });
    for_each_row([&](int row) {
      float top = tops[row];
      for (int item = row + rows; item < items; item += rows) top = fmaxf(top, tops[item]);
      summaries[row].x = top;
    });
    for_each_share(
        [&](const Share<T>& own, int row, int item) { sums[item] = own.sum(summaries[row].x); });
    for_each_row([&](int row) {
      summaries[row].y = tree_in_memory(sums + row, rows, plan.shares, 0);
      if (plan.pass == Pass::kOnly) return;
      plan.of_segments[(tile.first_row + row) * tiling.parts + tile.part] = summaries[row];
    });
    if (plan.pass == Pass::kSummarise) return;
  }
  const Summary* of_rows = plan.pass == Pass::kWrite ? plan.of_rows + tile.first_row : summaries;
  for_each_share(
      [&](const Share<T>& own, int row, int) { own.write(of_rows[row], plan.logarithm); });
  tile.store(out);
}

template <typename T>
void run(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  constexpr int kStripeCols = kWarp * Word<T>::kSize, kSegmentCols = kSegmentStripes * kStripeCols;
  const int length = clamp(rows.shape.length, 1, kSegmentCols);
  const int fitting = kMostTileBytes / (length * sizeof(T));
  const int strip = max(power_of_two(fitting / 4 + 1, 1 << 30), min(kLeastStripCols, fitting));
  Plan plan{{rows.shape, length, rows.shape.after <= fitting ? fitting : strip, rows.dtype}};
  const Tiling& tiling = plan.tiling;
  // Some 32 elements to a share.
  plan.share_cols = length <= kStripeCols ? 32 : length <= 2 * kStripeCols ? 16 : 8;
  plan.shares = ceil_div(min(length, kStripeCols), plan.share_cols);
  plan.logarithm = rows.logarithm;
  const int items = plan.shares * tiling.rows.value;
  const int other_bytes = plan.shares > 1 ? (items + tiling.rows.value) * sizeof(Summary) : 0;
  const auto pass = [&](Pass which) {
    plan.pass = which;
    launch(normalise_tiles<T>, tiling.grid(items, other_bytes, stream),
           static_cast<const T*>(rows.data), static_cast<T*>(rows.out), plan);
  };
  if (tiling.parts == 1) return pass(Pass::kOnly);

  const int64_t count = rows.shape.before * rows.shape.after;
  plan.of_rows = static_cast<Summary*>(scratch.take(count * (tiling.parts + 1) * sizeof(Summary)));
  plan.of_segments = plan.of_rows + count;
  pass(Pass::kSummarise);
  merge_rows(plan.of_segments, plan.of_rows, count, tiling.parts, stream);
  pass(Pass::kWrite);
}

}  // namespace

void normalise(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  with_element(rows.dtype, [&]<typename T>(T) { run<T>(rows, scratch, stream); });
}

}  // namespace kg::softmax
