// The float32 product in small tiles, for results too small to fill the GPU with large ones.
//
// With few rows it is bound by reading B, so several stages of both operands are always on their
// way to shared memory. They lie there as lines along K, whatever their strides.

#include "../common/async_copy.cuh"
#include "fma.cuh"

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

// Starts the copy of `kLines` lines from step `k` on. What lies outside the operand becomes zero.
template <typename Tile, int kLines>
__device__ __forceinline__ void start_tile(float* tile, const Operand& x, bool in_words, int matrix,
                                           int first_line, int k, int depth) {
  const float* data = static_cast<const float*>(x.data);
  const float* first = data + matrix * x.batch_stride + first_line * x.line_stride;
  const int lines = static_cast<int>(x.lines) - first_line;
  if (in_words) {
    constexpr int kPerLine = Tile::kDepth / 4, kLinesAtOnce = kThreads / kPerLine;
    const int step = threadIdx.x % kPerLine * 4, top = threadIdx.x / kPerLine;
    const float* from = first + top * x.line_stride + k + step;
#pragma unroll
    for (int down = 0; down < kLines; down += kLinesAtOnce, from += kLinesAtOnce * x.line_stride) {
      if (kLines < kLinesAtOnce && top >= kLines) break;
      start_copy<16>(tile + (top + down) * Tile::kPitch + step, from,
                     top + down < lines && k + step < depth);
    }
    return;
  }
  const bool along = x.depth_stride <= x.line_stride;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < kLines * Tile::kDepth; i += kThreads) {
    const int line = along ? i / Tile::kDepth : i % kLines,
              step = along ? i % Tile::kDepth : i / kLines;
    start_copy<4>(tile + line * Tile::kPitch + step,
                  first + line * x.line_stride + (k + step) * x.depth_stride,
                  line < lines && k + step < depth);
  }
}

template <typename Out, typename Tile>
__global__ void __launch_bounds__(kThreads)
    multiply_narrow(Product p, TileOrder order, bool a_in_words, bool b_in_words) {
  constexpr int kOwn = Tile::kOwn, kWarpsAcross = kCols / (kLanesAcross * kOwn);
  extern __shared__ __align__(128) float tiles[];
  const Corner corner = order[blockIdx.x];
  const int warp = threadIdx.x / kWarp, depth = p.depth, steps = ceil_div(depth, Tile::kDepth);
  const int row = warp / kWarpsAcross * kLanesDown * kOwn + lane_row();
  const int col = warp % kWarpsAcross * kLanesAcross * kOwn + lane_col();

  float sums[kOwn][kOwn] = {};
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
      start_tile<Tile, kCols>(b, p.b, b_in_words, corner.matrix, corner.col, k, depth);
      start_tile<Tile, Tile::kRows>(a, p.a, a_in_words, corner.matrix, corner.row, k, depth);
    }
    commit_copies();
    if (step < 0) continue;
    const float* a = tiles + step % Tile::kStages * Tile::kStage + row * Tile::kPitch;
    const float* b = a + (Tile::kRows + col - row) * Tile::kPitch;
#pragma unroll
    for (int k = 0; k < Tile::kDepth; k += 4) {
      Quad a_words[kOwn], b_words[kOwn];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        a_words[i] = load_quad<true>(a + i * kLanesDown * Tile::kPitch + k, 1, 4);
        b_words[i] = load_quad<true>(b + i * kLanesAcross * Tile::kPitch + k, 1, 4);
      }
#pragma unroll
      for (int n = 0; n < 4 * kOwn * kOwn; ++n) {
        const int within = n / (kOwn * kOwn), i = n / kOwn % kOwn, j = n % kOwn;
        sums[i][j] = fmaf(a_words[i][within], b_words[j][within], sums[i][j]);
      }
    }
  }

#pragma unroll
  for (int n = 0; n < kOwn * kOwn; ++n) {
    const int own_row = corner.row + row + n / kOwn * kLanesDown;
    const int own_col = corner.col + col + n % kOwn * kLanesAcross;
    if (own_row < p.a.lines && own_col < p.b.lines) {
      row_of_result<Out>(p, corner.matrix, own_row)[own_col] =
          Out(finish<Out>(p, sums[n / kOwn][n % kOwn], bias_of<Out>(p, own_col)));
    }
  }
}

template <typename Tile>
void run(const Product& p, Stream stream) {
  const auto in_words = [&](const Operand& x) {
    const Cube cube{static_cast<const float*>(x.data),
                    p.batch,
                    x.lines,
                    p.depth,
                    x.batch_stride,
                    x.line_stride,
                    x.depth_stride};
    return is_packed(cube);
  };
  const TileOrder order(p, Tile::kRows, kCols);
  Grid grid{order.count, kThreads, stream};
  grid.shared_bytes = Tile::kStages * Tile::kStage * sizeof(float);
  with_result_type(p, [&]<typename Out>(Out) {
    launch(multiply_narrow<Out, Tile>, grid, p, order, in_words(p.a), in_words(p.b));
  });
}

// Other GPUs have as little as 64 KiB of shared memory.
using Small = TileShape<1, 128, KG_HOPPER ? 4 : 3>;
using Medium = TileShape<2, 64, KG_HOPPER ? 6 : 4>;
using Large = TileShape<4, 32, KG_HOPPER ? 6 : 4>;

}  // namespace

void multiply_in_narrow_tiles(const Product& p, Stream stream) {
  // Rough times of one tile, in proportion.
  const int64_t small = 3 * TileOrder(p, Small::kRows, kCols).waves();
  const int64_t medium = 5 * TileOrder(p, Medium::kRows, kCols).waves();
  const int64_t large = 11 * TileOrder(p, Large::kRows, kCols).waves();
  if (small <= min(medium, large)) return run<Small>(p, stream);
  medium <= large ? run<Medium>(p, stream) : run<Large>(p, stream);
}

}  // namespace kg::matmul
