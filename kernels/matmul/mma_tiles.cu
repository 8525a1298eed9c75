// The 16-bit product with `mma.sync`, from sm_80 on: one block for each tile.
//
// All threads copy stages of 64 steps along K to shared memory, several ahead. Each warp multiplies
// its share of the tile 16 steps at a time and in order, as Hopper's kernel does, while it reads
// the next 16. Large products are bound by the tensor cores, and those of few rows by reading B.

#include "../common/launch.cuh"

#if KG_TENSOR_CORES

#include "../common/async_copy.cuh"
#include "epilogue.cuh"
#include "groups.cuh"
#include "mma_sync.cuh"

namespace kg::matmul {
namespace {

constexpr int kGroups = kRowElements / 16;  // in a stage

// A warp sums kOwnRows × kOwnCols elements.
template <int kRows_, int kCols_, int kOwnRows_, int kOwnCols_, int kStages_>
struct TileShape {
  static constexpr int kRows = kRows_, kCols = kCols_, kStages = kStages_;
  static constexpr int kOwnRows = kOwnRows_, kOwnCols = kOwnCols_;
  static constexpr int kThreads = kRows * kCols / (kOwnRows * kOwnCols) * kWarp;
  static constexpr int kStageBytes = (kRows + kCols) * kRowBytes;
};

// One operand's way into shared memory. Eight neighbouring threads copy a row.
template <int kLines, int kThreads, bool kAlongDepth>
class Loader {
 public:
  __device__ Loader(const Operand& x, const Share& share, int first_line)
      : pitch_(kAlongDepth ? x.line_stride : x.depth_stride),
        lines_(static_cast<int>(x.lines) - first_line - (kAlongDepth ? row() : place())) {
    const int64_t k = int64_t{share.corner.part} * kTensorCorePartDepth + share.first_step;
    next_ = static_cast<const uint16_t*>(x.data) + share.corner.matrix * x.batch_stride +
            first_line * x.line_stride + k * x.depth_stride + row() * pitch_ + place();
  }

  // Starts the next stage, from which `depth` steps are left. What lies outside becomes zero.
  // With kWhole, nothing does.
  template <bool kWhole = false>
  __device__ void start(uint32_t tile, int depth) {
    depth -= kAlongDepth ? place() : row();
    tile += swizzled(row(), threadIdx.x % 8);
#pragma unroll
    for (int down = 0; down < kLines; down += kThreads / 8) {
      const int run = kAlongDepth ? down : down % kRowElements, panel = down - run;
      const bool inside = run < (kAlongDepth ? lines_ : depth);
      const int length = max(min(kAlongDepth ? depth : lines_ - panel, 8), 0);
      start_word(tile + down * kRowBytes, next_ + run * pitch_ + panel,
                 kWhole   ? 16
                 : inside ? 2 * length
                          : 0);
    }
    next_ += kAlongDepth ? kRowElements : kRowElements * pitch_;
  }

 private:
  __device__ static int row() { return threadIdx.x / 8; }
  __device__ static int place() { return threadIdx.x % 8 * 8; }

  const uint16_t* next_;
  int64_t pitch_;
  int lines_;  // from this thread's first to the end
};

template <typename T, typename Tile, bool kAlongA, bool kAlongB>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    multiply_mma_tiles(const __grid_constant__ Product p, TileOrder order, bool in_words) {
  constexpr int kDown = Tile::kOwnRows / 16, kAcross = Tile::kOwnCols / 16;
  constexpr int kStartOfB = Tile::kRows * kRowBytes, kWarpsAcross = Tile::kCols / Tile::kOwnCols;
  extern __shared__ __align__(kRowBytes) uint8_t shared[];
  const Share share = share_of(p, order[blockIdx.x], Tile::kRows);
  if (share.is_empty()) return;
  Corner corner = share.corner;
  const uint32_t warp = threadIdx.x / kWarp, first = shared_address(shared);
  const uint32_t row = warp / kWarpsAcross * Tile::kOwnRows;
  const uint32_t col = warp % kWarpsAcross * Tile::kOwnCols;
  const auto after = [&](uint32_t stage) {
    return stage == first + (Tile::kStages - 1) * Tile::kStageBytes ? first
                                                                    : stage + Tile::kStageBytes;
  };

  Loader<Tile::kRows, Tile::kThreads, kAlongA> a(p.a, share, corner.row);
  Loader<Tile::kCols, Tile::kThreads, kAlongB> b(p.b, share, corner.col);
  int left = share.depth;
  uint32_t reading = first, writing = first;
#pragma unroll 1
  for (int k = 0; k < (Tile::kStages - 1) * kRowElements; k += kRowElements) {
    if (k < left) a.start(writing, left - k), b.start(writing + kStartOfB, left - k);
    commit_copies();
    writing = after(writing);
  }

  float sums[kDown][Tile::kOwnCols / 2] = {};
  Fragment of_a[2][kDown], of_b[2][kAcross];
  const auto read = [&](int group) {
    if (group == 0) {  // every warp has read the stage before, so it can be written again
      wait_for_copies<Tile::kStages - 2>();
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      of_a[group % 2][i].template read<kAlongA, false>(reading, row + 16 * i, group);
    }
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      of_b[group % 2][j].template read<kAlongB, true>(reading + kStartOfB, col + 16 * j, group);
    }
    if (group == kGroups - 1) reading = after(reading);
  };

  const auto multiply_stage = [&]<bool kWhole>(std::bool_constant<kWhole>) {
    const int ahead = left - (Tile::kStages - 1) * kRowElements;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      read((group + 1) % kGroups);
      if (group == 0) a.template start<kWhole>(writing, ahead);
      if (group == 1) b.template start<kWhole>(writing + kStartOfB, ahead), commit_copies();
#pragma unroll
      for (int n = 0; n < 2 * kDown * kAcross; ++n) {
        // Back and forth, so that each multiply reuses a fragment of the one before.
        const int j = n / kDown, i = j % 2 ? kDown - 1 - n % kDown : n % kDown;
        add_product<T>(&sums[i][4 * j], of_a[group % 2][i],
                       of_b[group % 2][j / 2].pairs + j % 2 * 2);
      }
    }
    left -= kRowElements, writing = after(writing);
  };

  read(0);
  // The copies' bounds take a quarter of a stage's instructions, so only the edges check them.
  if (corner.row + Tile::kRows <= p.a.lines && corner.col + Tile::kCols <= p.b.lines) {
#pragma unroll 1
    while (left >= Tile::kStages * kRowElements) multiply_stage(std::true_type{});
  }
#pragma unroll 1
  while (left > 0) multiply_stage(std::false_type{});
  wait_for_copies<0>();
  __syncthreads();

  corner.row += row, corner.col += col;
#pragma unroll
  for (int i = 0; i < kDown; ++i, corner.row += kWarpRows) {
    const int rows = share.row_end - corner.row;
    if (rows <= 0) return;
    if (p.out_dtype == Dtype::kFloat32) {
      write_floats<Tile::kOwnCols>(p, corner, rows, sums[i]);
    } else {
      RoundedRows<T, Tile::kOwnCols> rounded;
      rounded.take(p, corner, rows, sums[i]);
      rounded.write(p, in_words, shared + warp * kBoxBytes);
    }
  }
}

template <typename Tile, bool kAlongA, bool kAlongB>
void run(const Product& p, Stream stream) {
  const TileOrder order(p, Tile::kRows, Tile::kCols);
  Grid grid{order.count, Tile::kThreads, stream};
  grid.shared_bytes = Tile::kStages * Tile::kStageBytes;
  const auto kernel = p.dtype == Dtype::kFloat16
                          ? multiply_mma_tiles<Half, Tile, kAlongA, kAlongB>
                          : multiply_mma_tiles<Bfloat16, Tile, kAlongA, kAlongB>;
  launch(kernel, grid, p, order, writes_words(p));
}

// `percent` is the share of an SM's 1024 multiply-adds a cycle that the tile reaches.
template <typename Tile>
Choice choice(const Product& p, int percent) {
  if (Tile::kStages * Tile::kStageBytes > most_shared_bytes()) return {};
  const Multiply runs[2][2]{{run<Tile, false, false>, run<Tile, false, true>},
                            {run<Tile, true, false>, run<Tile, true, true>}};
  const float waves = waves_of(p, Tile::kRows, Tile::kCols);
  return {runs[p.a.depth_stride == 1][p.b.depth_stride == 1],
          waves * p.depth * Tile::kRows * Tile::kCols / (10.24f * percent)};
}

// Only the first is too large for the 99 KiB of shared memory of sm_86, sm_89 and sm_120.
using Large = TileShape<128, 256, 64, 64, 3>;
using Medium = TileShape<128, 128, 64, 32, 3>;
using Small = TileShape<64, 64, 32, 32, 6>;

}  // namespace

void multiply_in_warps(const Product& p, Stream stream) {
#if KG_HOPPER
  run<Medium, false, false>(p, stream);
#else
  cheapest(choice<Large>(p, 100), choice<Medium>(p, 85), choice<Small>(p, 55)).run(p, stream);
#endif
}

}  // namespace kg::matmul

#endif
