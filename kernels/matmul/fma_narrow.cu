// The float32 product of few rows, bound by reading B.
//
// Several stages of both operands are always on their way to shared memory. They lie there as lines
// along K, except for a B that can be copied in words only across K.

#include "../common/async_copy.cuh"
#include "fma.cuh"
#include "groups.cuh"

namespace kg::matmul {
namespace {

constexpr int kThreads = 128, kCols = 32;

// A thread sums kOwn × kOwn elements.
template <int kOwn_, int kDepth_, int kStages_>
struct TileShape {
  static constexpr int kOwn = kOwn_, kDepth = kDepth_, kStages = kStages_;
  static constexpr int kRows = kThreads * kOwn * kOwn / kCols;
  static constexpr int kPitch = kDepth + 4;  // eight lines start in eight different words' banks
  static constexpr int kStage = (kRows + kCols) * kPitch;
};

enum class Copy { kElements, kWordsAlong, kWordsAcross };

// Starts the copy of kRuns runs of kLength floats. Past `runs` and `length` it writes zeros.
template <int kRuns, int kLength, int kPitch>
__device__ __forceinline__ void start_words(float* to, const float* from, int64_t stride, int runs,
                                            int length) {
  constexpr int kPerRun = kLength / 4, kAtOnce = kThreads / kPerRun;
  static_assert(kRuns % kAtOnce == 0);
  const int place = threadIdx.x % kPerRun * 4, top = threadIdx.x / kPerRun;
  from += top * stride + place;
#pragma unroll
  for (int down = 0; down < kRuns; down += kAtOnce, from += kAtOnce * stride) {
    start_copy<16>(to + (top + down) * kPitch + place, from, top + down < runs && place < length);
  }
}

// Starts the copy of `kLines` lines from step `k` on. What lies outside the operand becomes zero.
template <typename Tile, int kLines>
__device__ __forceinline__ void start_tile(float* tile, const Operand& x, Copy how,
                                           const float* part, int first_line, int k, int depth) {
  const float* first = part + first_line * x.line_stride + k * x.depth_stride;
  const int lines = static_cast<int>(x.lines) - first_line, steps = depth - k;
  if (how == Copy::kWordsAlong)
    return start_words<kLines, Tile::kDepth, Tile::kPitch>(tile, first, x.line_stride, lines,
                                                           steps);
  if constexpr (kLines == kCols)
    if (how == Copy::kWordsAcross)
      return start_words<Tile::kDepth, kCols, kCols>(tile, first, x.depth_stride, steps, lines);
  const bool along = x.depth_stride <= x.line_stride;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < kLines * Tile::kDepth; i += kThreads) {
    const int line = along ? i / Tile::kDepth : i % kLines,
              step = along ? i % Tile::kDepth : i / kLines;
    start_copy<4>(tile + line * Tile::kPitch + step,
                  first + line * x.line_stride + step * x.depth_stride,
                  line < lines && step < steps);
  }
}

template <typename Tile, bool kAcrossB>
__global__ void __launch_bounds__(kThreads, 1)
    multiply_narrow(Product p, TileOrder order, Copy a_copy, Copy b_copy) {
  constexpr int kOwn = Tile::kOwn, kWarpsAcross = kCols / (kLanesAcross * kOwn);
  extern __shared__ __align__(128) float tiles[];
  const Share share = share_of(p, order[blockIdx.x], Tile::kRows);
  if (share.is_empty()) return;
  const Corner corner = share.corner;
  const int warp = threadIdx.x / kWarp, depth = share.depth;
  const float* part_of_a = part_of(p, p.a, corner) + share.first_step * p.a.depth_stride;
  const float* part_of_b = part_of(p, p.b, corner) + share.first_step * p.b.depth_stride;
  const int steps = ceil_div(depth, Tile::kDepth);
  const int row = warp / kWarpsAcross * kLanesDown * kOwn + lane_row();
  const int col = warp % kWarpsAcross * kLanesAcross * kOwn + lane_col() * (kAcrossB ? kOwn : 1);

  float sums[kOwn][kOwn] = {}, totals[kOwn][kOwn] = {};
#pragma unroll 1
  for (int step = 1 - Tile::kStages; step < steps; ++step) {
    if (step >= 0) {
      wait_for_copies<Tile::kStages - 2>();
      __syncthreads();
    }
    if (const int ahead = step + Tile::kStages - 1; ahead < steps) {
      float* a = tiles + ahead % Tile::kStages * Tile::kStage;
      float* b = a + Tile::kRows * Tile::kPitch;
      const int k = ahead * Tile::kDepth;
      start_tile<Tile, kCols>(b, p.b, kAcrossB ? Copy::kWordsAcross : b_copy, part_of_b, corner.col,
                              k, depth);
      start_tile<Tile, Tile::kRows>(a, p.a, a_copy, part_of_a, corner.row, k, depth);
    }
    commit_copies();
    if (step < 0) continue;
    const float* a = tiles + step % Tile::kStages * Tile::kStage;
    const float* b = a + Tile::kRows * Tile::kPitch;
#pragma unroll
    for (int k = 0; k < Tile::kDepth; k += 4) {
      Quad a_words[kOwn], b_words[kOwn];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        a_words[i] = load_quad<true>(a + (row + i * kLanesDown) * Tile::kPitch + k, 1, 4);
        b_words[i] = kAcrossB
                         ? load_quad<false>(b + k * kCols + col + i, kCols, 4)
                         : load_quad<true>(b + (col + i * kLanesAcross) * Tile::kPitch + k, 1, 4);
      }
#pragma unroll
      for (int n = 0; n < 4 * kOwn * kOwn; ++n) {
        const int within = n / (kOwn * kOwn), i = n / kOwn % kOwn, j = n % kOwn;
        sums[i][j] = fmaf(a_words[i][within], b_words[j][within], sums[i][j]);
      }
    }
    if ((step + 1) % (kSegmentDepth / Tile::kDepth)) continue;
#pragma unroll
    for (int n = 0; n < kOwn * kOwn; ++n) {
      totals[n / kOwn][n % kOwn] += sums[n / kOwn][n % kOwn];
      sums[n / kOwn][n % kOwn] = 0.0f;
    }
  }

#pragma unroll
  for (int n = 0; n < kOwn * kOwn; ++n) {
    const int own_row = corner.row + row + n / kOwn * kLanesDown;
    const int own_col = corner.col + col + n % kOwn * (kAcrossB ? 1 : kLanesAcross);
    if (own_row >= share.row_end || own_col >= p.b.lines) continue;
    with_result_type(p, [&]<typename Out>(Out) {
      const float total = totals[n / kOwn][n % kOwn] + sums[n / kOwn][n % kOwn];
      Out* out = row_of_result<Out>(p, {corner.result, own_row});
      out[own_col] = Out(finish<Out>(p, total, bias_of<Out>(p, own_col)));
    });
  }
}

template <typename Tile>
void run(const Product& p, Stream stream) {
  const auto in_words = [&](const Operand& x, bool along) {
    const float* data = static_cast<const float*>(x.data);
    return is_packed(along ? Cube{data, p.matrices_of(x), x.lines, p.depth, x.batch_stride,
                                  x.line_stride, x.depth_stride}
                           : Cube{data, p.matrices_of(x), p.depth, x.lines, x.batch_stride,
                                  x.depth_stride, x.line_stride});
  };
  const auto copy = [&](const Operand& x) {
    return in_words(x, true) ? Copy::kWordsAlong : Copy::kElements;
  };
  const TileOrder order(p, Tile::kRows, kCols);
  Grid grid{order.count, kThreads, stream};
  grid.shared_bytes = Tile::kStages * Tile::kStage * sizeof(float);
  const auto kernel =
      in_words(p.b, false) ? multiply_narrow<Tile, true> : multiply_narrow<Tile, false>;
  launch(kernel, grid, p, order, copy(p.a), copy(p.b));
}

// Other GPUs have as little as 64 KiB of shared memory.
using Small = TileShape<1, 128, KG_HOPPER ? 4 : 3>;
using Medium = TileShape<2, 128, KG_HOPPER ? 4 : 2>;

template <typename Tile>
Choice choice(const Product& p, TileSpeed speed) {
  return {run<Tile>, cycles_in_tiles(p, Tile::kRows, kCols, speed)};
}

}  // namespace

Choice choose_narrow_tile(const Product& p) {
  return cheapest(choice<Small>(p, {14, 22}), choice<Medium>(p, {32, 0}));
}

}  // namespace kg::matmul
