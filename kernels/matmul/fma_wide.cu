// The float32 product of many rows, bound by the rate of fused multiply-adds.
//
// A block turns some steps along K of each operand into rows of shared memory while it multiplies
// those before. A thread sums an outer product of a few words of each row.

#include "../common/quad.cuh"
#include "fma.cuh"

namespace kg::matmul {
namespace {

// A thread sums kOwnRows × kOwnCols elements.
template <int kRows_, int kCols_, int kDepth_, int kOwnRows_, int kOwnCols_>
struct TileShape {
  static constexpr int kRows = kRows_, kCols = kCols_, kDepth = kDepth_;
  static constexpr int kOwnRows = kOwnRows_, kOwnCols = kOwnCols_;
  static constexpr int kThreads = kRows * kCols / (kOwnRows * kOwnCols);
  // A warp reads this many neighbouring words of a line that runs along K. Each four rows of shared
  // memory are shifted by the lines that it covers, so that turning the words has no bank
  // conflicts.
  static constexpr int kRun = kDepth < 32 ? kDepth / 4 : 8, kShift = kWarp / kRun;
  static constexpr int kStage = kDepth * (kRows + kCols) + kDepth / 2 * kShift;
  // The totals of finished segments go to shared memory, which other GPUs have less of.
  static constexpr bool kSharedTotals = kOwnRows * kOwnCols > (KG_HOPPER ? 16 : 64);
  static constexpr int kSharedBytes = (2 * kStage + kSharedTotals * kRows * kCols) * sizeof(float);
};

// One operand's way into shared memory, through registers.
template <typename Tile, int kLines, bool kAlongDepth>
class Loader {
 public:
  __device__ static constexpr int row_start(int k) { return k * kLines + k / 4 * Tile::kShift; }

  __device__ Loader(const Operand& x, const float* data, int first_line)
      : step_(kAlongDepth ? Tile::kDepth : Tile::kDepth * x.depth_stride) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      // Lines past the end repeat the first. Their results are dropped.
      const int own = first_line + line(i) < x.lines ? first_line + line(i) : 0;
      next_[i] = data + (kAlongDepth ? own * x.line_stride + k(i) : own + k(i) * x.depth_stride);
    }
  }

  __device__ void fetch(bool wanted) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (wanted) words_[i] = load_quad<true>(next_[i], 1, 4), next_[i] += step_;
    }
  }

  __device__ void fetch_last(int steps) {
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      words_[i] = k(i) < steps ? load_quad<true>(next_[i], 1, 4) : Quad{};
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
  static constexpr int kWords = kLines * Tile::kDepth / 4 / Tile::kThreads;
  static constexpr int kPerRun = kAlongDepth ? Tile::kRun : kLines / 4;
  static constexpr int kRuns = Tile::kThreads / kPerRun;  // that the block reads at once

  __device__ static int k(int i) {
    if (kAlongDepth) return (threadIdx.x % kPerRun + i * kRuns / kLines * kPerRun) * 4;
    return threadIdx.x / kPerRun + i * kRuns;
  }

  __device__ static int line(int i) {
    return kAlongDepth ? threadIdx.x / kPerRun + i * kRuns % kLines : threadIdx.x % kPerRun * 4;
  }

  const float* next_[kWords];
  Quad words_[kWords] = {};
  int64_t step_;
};

template <int kWords>
__device__ void read_words(Quad (&words)[kWords], const float* first, int lanes) {
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = load_quad<true>(first + i * lanes * 4, 1, 4);
}

// For each of a thread's results, the sum of the segments that it has finished.
template <typename Tile>
class Totals {
 public:
  using Sums = float[Tile::kOwnRows][Tile::kOwnCols];

  __device__ explicit Totals(float* shared) : shared_(shared + threadIdx.x) {
#pragma unroll
    for (int n = 0; n < kCount; ++n) total(n) = 0.0f;
  }

  // Adds a finished segment, and clears its sums for the next.
  __device__ void take(Sums& sums) {
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      float& sum = sums[n / Tile::kOwnCols][n % Tile::kOwnCols];
      total(n) += sum;
      sum = 0.0f;
    }
  }

  __device__ void add_to(Sums& sums) {
#pragma unroll
    for (int n = 0; n < kCount; ++n) sums[n / Tile::kOwnCols][n % Tile::kOwnCols] += total(n);
  }

 private:
  static constexpr int kCount = Tile::kOwnRows * Tile::kOwnCols;

  // Single floats: 16-byte accesses would tie the sums to register banks, and slow the main loop.
  __device__ float& total(int n) {
    if constexpr (Tile::kSharedTotals) {
      return shared_[n * Tile::kThreads];
    } else {
      return held_[n];
    }
  }

  float *shared_, held_[Tile::kSharedTotals ? 1 : kCount];
};

// `left` counts the columns from `out` to the row's end.
template <typename Out>
__device__ __noinline__ void write_quad(Out* out, Quad quad, int left) {
  if (sizeof(Out) == 4 && left >= 4 && is_aligned(out)) {
    return store_quad<true>(reinterpret_cast<float*>(out), quad, left);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < left) out[i] = Out(quad[i]);
  }
}

// Writes a thread's sums, of which the first is at `own`.
template <typename Out, int kOwnRows, int kOwnCols>
__device__ __forceinline__ void write_sums(const Product& p, Corner own,
                                           const float (&sums)[kOwnRows][kOwnCols]) {
#pragma unroll
  for (int j = 0; j < kOwnCols; j += 4) {
    const int col = own.col + j * kLanesAcross;
    Quad bias;
#pragma unroll
    for (int n = 0; n < 4; ++n) bias[n] = bias_of<Out>(p, col + n);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = own.row + i / 4 * kLanesDown * 4 + i % 4;
      Quad quad;
#pragma unroll
      for (int n = 0; n < 4; ++n) quad[n] = finish<Out>(p, sums[i][j + n], bias[n]);
      Out* out = row_of_result<Out>(p, {own.result, row}) + col;
      if (row < p.a.lines) write_quad(out, quad, int(p.b.lines) - col);
    }
  }
}

template <typename Tile, bool kAlongA, bool kAlongB>
__global__ void __launch_bounds__(Tile::kThreads, 1) multiply_wide(Product p, TileOrder order) {
  using A = Loader<Tile, Tile::kRows, kAlongA>;
  using B = Loader<Tile, Tile::kCols, kAlongB>;
  constexpr int kOwnRows = Tile::kOwnRows, kOwnCols = Tile::kOwnCols;
  constexpr int kDepth = Tile::kDepth, kStartOfB = A::row_start(kDepth);
  constexpr int kWarpsAcross = Tile::kCols / (kLanesAcross * kOwnCols);
  extern __shared__ __align__(128) float tiles[];
  const Corner corner = order[blockIdx.x];
  const int warp = threadIdx.x / kWarp;
  const int row = warp / kWarpsAcross * kLanesDown * kOwnRows + lane_row() * 4;
  const int col = warp % kWarpsAcross * kLanesAcross * kOwnCols + lane_col() * 4;

  A a(p.a, part_of(p, p.a, corner), corner.row);
  B b(p.b, part_of(p, p.b, corner), corner.col);
  float sums[kOwnRows][kOwnCols] = {};
  Quad a_words[2][kOwnRows / 4], b_words[2][kOwnCols / 4];
  int stage = 0;
  const auto read = [&](int k, int slot) {
    read_words(a_words[slot], tiles + stage + A::row_start(k) + row, kLanesDown);
    read_words(b_words[slot], tiles + stage + kStartOfB + B::row_start(k) + col, kLanesAcross);
  };
  const auto add = [&](int slot) {
#pragma unroll
    for (int n = 0; n < kOwnRows * kOwnCols; ++n) {
      // Back and forth, so that each multiply reuses a register of the one before.
      const int i = n / kOwnCols, j = i % 2 ? kOwnCols - 1 - n % kOwnCols : n % kOwnCols;
      sums[i][j] = fmaf(a_words[slot][i / 4][i % 4], b_words[slot][j / 4][j % 4], sums[i][j]);
    }
  };
  // The fetch stands before the barrier, or the compiler would put it off until it is needed.
  const auto turn_over = [&](bool more) {
    stage = Tile::kStage - stage;
    a.put(tiles + stage), b.put(tiles + stage + kStartOfB);
    b.fetch(more), a.fetch(more);
    __syncthreads();
    read(0, 0);
  };

  Totals<Tile> totals(tiles + 2 * Tile::kStage);
  int left = depth_of_part(p, corner);
  a.fetch(left >= kDepth), b.fetch(left >= kDepth);
  turn_over(left >= 2 * kDepth);
#pragma unroll 1
  while (true) {
    const int after_segment = left - kSegmentDepth, end = max(after_segment, kDepth - 1);
#pragma unroll 1
    for (; left > end; left -= kDepth) {
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        k + 1 < kDepth ? read(k + 1, (k + 1) % 2) : turn_over(left >= 3 * kDepth);
        add(k % 2);
      }
    }
    if (after_segment <= 0) break;
    totals.take(sums);
  }
  if (left) {
    a.fetch_last(left), b.fetch_last(left);
    turn_over(false);
#pragma unroll 1
    for (int k = 0; k < left; ++k) read(k, 0), add(0);
  }
  totals.add_to(sums);
  with_result_type(p, [&]<typename Out>(Out) {
    write_sums<Out>(p, {corner.result, corner.row + row, corner.col + col}, sums);
  });
}

template <typename Tile>
void run(const Product& p, Stream stream) {
  const TileOrder order(p, Tile::kRows, Tile::kCols);
  Grid grid{order.count, Tile::kThreads, stream};
  grid.shared_bytes = Tile::kSharedBytes;
  with_flag(p.a.depth_stride == 1, [&]<bool kAlongA>(std::bool_constant<kAlongA>) {
    with_flag(p.b.depth_stride == 1, [&]<bool kAlongB>(std::bool_constant<kAlongB>) {
      launch(multiply_wide<Tile, kAlongA, kAlongB>, grid, p, order);
    });
  });
}

template <typename Tile>
Choice choice(const Product& p, TileSpeed speed) {
  if (Tile::kSharedBytes > most_shared_bytes()) return {};
  return {run<Tile>, cycles_in_tiles(p, Tile::kRows, Tile::kCols, speed)};
}

}  // namespace

Choice choose_wide_tile(const Product& p) {
  return cheapest(choice<TileShape<128, 256, 16, 8, 16>>(p, {76, 0}),
                  choice<TileShape<128, 128, 16, 8, 8>>(p, {74, 0}),
                  choice<TileShape<64, 128, 16, 8, 8>>(p, {72, 25}),
                  choice<TileShape<64, 64, 32, 4, 8>>(p, {68, 16}),
                  choice<TileShape<32, 128, 32, 4, 8>>(p, {65, 15}),
                  choice<TileShape<16, 128, 32, 4, 4>>(p, {52, 34}));
}

}  // namespace kg::matmul
