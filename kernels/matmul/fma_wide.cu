// The float32 product in large tiles, bound by the rate of fused multiply-adds.
//
// A block turns 16 steps along K of each operand into rows of shared memory while it multiplies the
// 16 before. A thread sums an outer product of a few words of each row.

#include "../common/quad.cuh"
#include "fma.cuh"

namespace kg::matmul {
namespace {

constexpr int kDepth = 16;
constexpr int kRows = 128, kCols = 128, kOwnRows = 8, kOwnCols = 8, kBlocksPerSm = 1;
constexpr int kWarpRows = kLanesDown * kOwnRows, kWarpCols = kLanesAcross * kOwnCols;
constexpr int kThreads = kRows / kWarpRows * (kCols / kWarpCols) * kWarp;

// One operand's way into shared memory, through registers.
template <int kLines, bool kAlongDepth>
class Loader {
 public:
  // Each four rows are shifted by eight banks, so that turning words into columns has no conflicts.
  __device__ static constexpr int row_start(int k) { return k * kLines + k / 4 * 8; }
  static constexpr int kFloats = kDepth * kLines + kDepth / 4 * 8;

  __device__ Loader(const Operand& x, int matrix, int first_line)
      : step_(kAlongDepth ? kDepth : kDepth * x.depth_stride) {
    const float* data = static_cast<const float*>(x.data) + matrix * x.batch_stride;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      // Lines past the end repeat the first. Their results are dropped.
      const int own = first_line + line(i) < x.lines ? first_line + line(i) : 0;
      next_[i] = data + (kAlongDepth ? own * x.line_stride + k(i) : own + k(i) * x.depth_stride);
    }
  }

  // `left` counts the steps along K from here on.
  __device__ void fetch(int left) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      words_[i] = k(i) < left ? load_quad<true>(next_[i], 1, 4) : Quad{};
      next_[i] += step_;
    }
  }

  __device__ void put(float* tile) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      float* to = tile + row_start(k(i)) + line(i);
      if constexpr (kAlongDepth) {
#pragma unroll
        for (int j = 0; j < 4; ++j) to[j * kLines] = words_[i][j];
      } else {
        store_quad<true>(to, words_[i], 4);
      }
    }
  }

 private:
  static constexpr int kWords = kLines * kDepth / 4 / kThreads;
  static constexpr int kPerRun = (kAlongDepth ? kDepth : kLines) / 4;

  __device__ static int run(int i) { return threadIdx.x / kPerRun + i * (kThreads / kPerRun); }
  __device__ static int k(int i) { return kAlongDepth ? threadIdx.x % kPerRun * 4 : run(i); }
  __device__ static int line(int i) { return kAlongDepth ? run(i) : threadIdx.x % kPerRun * 4; }

  const float* next_[kWords];
  Quad words_[kWords];
  int64_t step_;
};

template <int kWords>
__device__ void read_words(Quad (&words)[kWords], const float* first, int lanes) {
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = load_quad<true>(first + i * lanes * 4, 1, 4);
}

// `left` counts the columns from `out` to the row's end.
template <typename Out>
__device__ __noinline__ void write_quad(Out* out, Quad quad, int left) {
  if (sizeof(Out) == 4 && left >= 4 && reinterpret_cast<uintptr_t>(out) % 16 == 0) {
    return store_quad<true>(reinterpret_cast<float*>(out), quad, left);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < left) out[i] = Out(quad[i]);
  }
}

template <typename Out, bool kAlongA, bool kAlongB>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    multiply_wide(Product p, TileOrder order) {
  using A = Loader<kRows, kAlongA>;
  using B = Loader<kCols, kAlongB>;
  constexpr int kStage = A::kFloats + B::kFloats;
  extern __shared__ __align__(128) float tiles[];
  const Corner corner = order[blockIdx.x];
  const int warp = threadIdx.x / kWarp;
  const int row = warp / (kCols / kWarpCols) * kWarpRows + lane_row() * 4;
  const int col = warp % (kCols / kWarpCols) * kWarpCols + lane_col() * 4;

  A a(p.a, corner.matrix, corner.row);
  B b(p.b, corner.matrix, corner.col);
  float sums[kOwnRows][kOwnCols] = {};
  Quad a_words[2][kOwnRows / 4], b_words[2][kOwnCols / 4];
  int stage = 0;
  const auto read_step = [&](int k) {
    read_words(a_words[k % 2], tiles + stage + A::row_start(k) + row, kLanesDown);
    read_words(b_words[k % 2], tiles + stage + A::kFloats + B::row_start(k) + col, kLanesAcross);
  };
  // The fetch stands before the barrier, or the compiler would put it off until it is needed.
  const auto turn_over = [&](int left) {
    stage = kStage - stage;
    a.put(tiles + stage), b.put(tiles + stage + A::kFloats);
    a.fetch(left), b.fetch(left);
    __syncthreads();
    read_step(0);
  };

  a.fetch(p.depth), b.fetch(p.depth);
  turn_over(p.depth - kDepth);
#pragma unroll 1
  for (int left = p.depth; left > 0; left -= kDepth) {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      k + 1 < kDepth ? read_step(k + 1) : turn_over(left - 2 * kDepth);
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
        for (int turn = 0; turn < kOwnCols; ++turn) {
          // Back and forth, so that each multiply reuses a register of the one before.
          const int j = i % 2 ? kOwnCols - 1 - turn : turn;
          sums[i][j] = fmaf(a_words[k % 2][i / 4][i % 4], b_words[k % 2][j / 4][j % 4], sums[i][j]);
        }
      }
    }
  }

#pragma unroll
  for (int j = 0; j < kOwnCols; j += 4) {
    const int first_col = corner.col + col + j * kLanesAcross;
    Quad bias;
#pragma unroll
    for (int n = 0; n < 4; ++n) bias[n] = bias_of<Out>(p, first_col + n);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int own_row = corner.row + row + i / 4 * kLanesDown * 4 + i % 4;
      Quad quad;
#pragma unroll
      for (int n = 0; n < 4; ++n) quad[n] = finish<Out>(p, sums[i][j + n], bias[n]);
      Out* out = row_of_result<Out>(p, corner.matrix, own_row) + first_col;
      if (own_row < p.a.lines) write_quad(out, quad, int(p.b.lines) - first_col);
    }
  }
}

}  // namespace

bool prefers_wide_tiles(const Product& p) {
  // An SM finishes a wide tile in the time of about six narrow ones of 64×32.
  return 6 * TileOrder(p, kRows, kCols).waves() <= TileOrder(p, 64, 32).waves() && p.a.lines > 16;
}

void multiply_in_wide_tiles(const Product& p, Stream stream) {
  const TileOrder order(p, kRows, kCols);
  Grid grid{order.count, kThreads, stream};
  grid.shared_bytes =
      2 * sizeof(float) * (Loader<kRows, true>::kFloats + Loader<kCols, true>::kFloats);
  with_result_type(p, [&]<typename Out>(Out) {
    with_flag(p.a.depth_stride == 1, [&](auto along_a) {
      with_flag(p.b.depth_stride == 1, [&](auto along_b) {
        launch(multiply_wide<Out, decltype(along_a)::value, decltype(along_b)::value>, grid, p,
               order);
      });
    });
  });
}

}  // namespace kg::matmul
