// The 16-bit product on Hopper: one persistent block on each SM.
//
// Two warps, one for each operand, keep a ring of stages full through TMA. Each warpgroup
// multiplies 64 rows of the tile, 16 steps along K at a time and in order, into one set of sums.
// It writes a tile's result during the first steps of the next tile.
// Two blocks whose tiles have B in common can take turns to load it, and multicast it.
// Large products are bound by the tensor cores, and those of few rows by reading B.
#pragma once

#include "epilogue.cuh"
#include "groups.cuh"
#include "tma.cuh"

namespace kg::matmul {

constexpr int kGroupRows = 64, kGroupWarps = 4, kLoaders = 2;
constexpr int kMostStages = 8, kBarrierBytes = 16 * kMostStages;

// A stage holds kSlices slices of 64 steps along K: small tiles take several, to pass fewer
// barriers.
template <int kRows_, int kCols_, int kSlices_, bool kGrouped_ = false>
struct TileShape {
  static constexpr int kRows = kRows_, kCols = kCols_, kSlices = kSlices_;
  static constexpr bool kGrouped = kGrouped_;    // whether it takes groups of rows
  static constexpr bool kDefers = kSlices == 1;  // whether it writes during the next tile
  // With larger tiles the loaders are in a whole warpgroup, which gives most of its registers to
  // those that multiply.
  static constexpr int kWarps = kRows / kWarpRows;
  static constexpr int kThreads = (kWarps + (kRows > kGroupRows ? kGroupWarps : kLoaders)) * kWarp;
  static constexpr int kLoaderRegisters = kRows == 128 ? 40 : 32;
  static constexpr int kRegisters = kRows == 128 ? 232 : 160;
};

// How one operand reaches shared memory.
struct Feed {
  CUtensorMap map;
  bool along_depth, batched;
  // TMA spends some 100 cycles on a box, however small, so a box holds as much as it can.
  enum class Box { kPanel, kSlice, kStage } box;
  int lines;      // that a tile loads
  int last_line;  // where the last tile starts: TMA is slow to fill in lines that do not exist

  __host__ __device__ int slice_bytes() const { return lines * kRowBytes; }
};

// A product may take two launches. The second reads nothing that the first writes, so its blocks
// start on each SM that the first has left.
enum class Launch { kOnly, kFirst, kSecond };

struct Plan {
  Feed feeds[kLoaders];
  bool in_words;    // the result and the bias, 16 bytes at a time
  TileOrder order;  // of the clusters' tiles
  int cluster;      // one block, or two whose tiles lie one above the other
  int stages, stage_bytes, steps, boxes_per_step;
  Launch launch;
  Product product;
};

// A place in the ring of stages.
struct Ring {
  uint32_t barriers, first_stage;
  int stages, stage_bytes;
  int index = 0, parity = 0;

  __device__ Barrier full() const { return {barriers + 16 * index}; }
  __device__ Barrier empty() const { return {barriers + 16 * index + 8}; }
  __device__ uint32_t stage() const { return first_stage + index * stage_bytes; }

  __device__ void advance() {
    if (++index == stages) index = 0, parity ^= 1;
  }
};

// Goes through this block's tiles.
template <typename Tile>
class Tiles {
 public:
  Corner corner;
  int rows;  // that the tile has to write

  __device__ explicit Tiles(const Plan& plan)
      : plan_(plan), next_(blockIdx.x >> plan.cluster / 2) {}

  // Moves to the next tile, and returns whether there is one.
  __device__ bool advance() {
    const auto& [a, b] = plan_.feeds;
    do {
      if (next_ >= plan_.order.count) return false;
      corner = plan_.order[next_];
      next_ += gridDim.x >> plan_.cluster / 2;
      if constexpr (Tile::kGrouped) {
        const Share share = share_of(plan_.product, corner, a.lines);
        corner = share.corner, rows = min(share.row_end - corner.row, a.lines);
      } else {
        corner.row = min(corner.row + int(blockIdx.x & (plan_.cluster - 1)) * a.lines, a.last_line);
        rows = min(int(plan_.product.a.lines) - corner.row, a.lines);
      }
    } while (Tile::kGrouped && rows <= 0);
    corner.col = min(corner.col, b.last_line);
    return true;
  }

 private:
  const Plan& plan_;
  uint32_t next_;
};

// The stages of the corner's part of K.
struct Steps {
  int first, count;
};

template <typename Tile>
__device__ Steps steps_of(const Plan& plan, const Corner& corner) {
  constexpr int kPerPart = kTensorCorePartDepth / (Tile::kSlices * kRowElements);
  return {corner.part * kPerPart, min(plan.steps - corner.part * kPerPart, kPerPart)};
}

// Loads a stage's `step`, of the lines from `line` on.
template <int kSlices>
__device__ __forceinline__ void load_stage(const Feed& feed, int panel_lines, int line, int step,
                                           int matrix, uint32_t to, Barrier full, uint16_t blocks) {
  const int first = step * kSlices;
  if (kSlices > 1 && feed.box == Feed::Box::kStage) {
    const int4 at = feed.along_depth ? int4{0, line, first, matrix}
                                     : int4{line, first * kRowElements, 0, matrix};
    return load_box(feed.map, at, to, full, blocks);
  }
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice, to += feed.slice_bytes()) {
    const int k = (first + slice) * kRowElements;
    if (feed.along_depth) {
      load_box(feed.map, {k, line, 0, matrix}, to, full, blocks);
      continue;
    }
    if (feed.box == Feed::Box::kSlice) {
      load_box(feed.map, {0, k, line / panel_lines, matrix}, to, full, blocks);
      continue;
    }
#pragma unroll 1
    for (int own = 0; own * kRowBytes < feed.slice_bytes(); own += panel_lines) {
      load_box(feed.map, {line + own, k, 0, matrix}, to + own * kRowBytes, full, blocks);
    }
  }
}

template <typename Tile>
__device__ __forceinline__ void load_operand(const Plan& plan, bool of_b, Ring ring) {
  const Feed& feed = plan.feeds[of_b];
  const int offset = of_b * Tile::kSlices * plan.feeds[0].slice_bytes();
  const uint16_t blocks = of_b && plan.cluster > 1 ? 0b11 : 0;
#pragma unroll 1
  for (Tiles<Tile> tiles(plan); tiles.advance();) {
    const Corner& corner = tiles.corner;
    const int line = of_b ? corner.col : corner.row, matrix = feed.batched ? corner.matrix : 0;
    const auto [first, count] = steps_of<Tile>(plan, corner);
#pragma unroll 1
    for (int step = first; step < first + count; ++step, ring.advance()) {
      ring.empty().wait(ring.parity ^ 1);
      ring.full().arrive_expecting(Tile::kSlices * feed.slice_bytes());
      if (blocks && step % 2 != blockIdx.x % 2) continue;
      load_stage<Tile::kSlices>(feed, panel_lines(of_b ? Tile::kCols : Tile::kRows), line, step,
                                matrix, ring.stage() + offset, ring.full(), blocks);
    }
  }
}

// Starts a warpgroup's multiplies of one stage. The first stage of a tile clears the sums.
template <typename T, typename Tile, bool kAlongA, bool kAlongB>
__device__ __forceinline__ void start_stage(uint32_t stage, int a_size, int warp, bool keep,
                                            float (&sums)[Tile::kCols / 2]) {
  begin_multiplies();
#pragma unroll
  for (int slice = 0; slice < Tile::kSlices; ++slice) {
    const uint32_t a = stage + slice * a_size + warp / kGroupWarps * (kPanelBytes / 16);
    const uint32_t b = stage + Tile::kSlices * a_size + slice * Tile::kCols * (kRowBytes / 16);
#pragma unroll
    for (int group = 0; group < kRowElements / 16; ++group) {
      start_multiply<T, kAlongA, kAlongB>(sums, describe_group<kAlongA, Tile::kRows>(a, group),
                                          describe_group<kAlongB, Tile::kCols>(b, group),
                                          keep || slice || group);
    }
  }
  commit_multiplies();
}

// So that the bias waits in L1 when the tile's sums are done.
template <typename T, int kCols>
__device__ void prefetch_bias(const Product& p, int first_col) {
  const int col = first_col + threadIdx.x % kWarp * kCols / kWarp;
  if (!p.bias || col >= p.b.lines) return;
  prefetch_line(static_cast<const T*>(p.bias) + col * p.bias_stride);
}

// Calls `f` with the operands' directions as constants.
template <typename Tile, typename F>
__device__ __forceinline__ void with_layouts(const Plan& plan, F f) {
  with_flag(Tile::kGrouped || plan.feeds[0].along_depth, [&](auto along_a) {
    with_flag(plan.feeds[1].along_depth, [&](auto along_b) { f(along_a, along_b); });
  });
}

// A multiplying warp's work, where each tile is written before the next is begun. A small tile's
// multiplies are too short to hide anything else, and float32 results do not fit in the registers.
template <typename T, typename Tile>
__device__ __forceinline__ void sum_then_write(const Plan& plan, int warp, Ring ring,
                                               uint8_t* boxes) {
  const Product& p = plan.product;
  const int lane = threadIdx.x % kWarp, a_size = plan.feeds[0].slice_bytes() / 16;
  const bool releases = lane < plan.cluster;
#pragma unroll 1
  for (Tiles<Tile> tiles(plan); tiles.advance();) {
    Corner corner = tiles.corner;
    if (!Tile::kDefers) prefetch_bias<T, Tile::kCols>(p, corner.col);
    const int steps = steps_of<Tile>(plan, corner).count;
    float sums[Tile::kCols / 2];
    Barrier last{};
    with_layouts<Tile>(plan, [&](auto along_a, auto along_b) {
      int step = 0;
#pragma unroll 1
      do {
        ring.full().wait(ring.parity);
        start_stage<T, Tile, along_a, along_b>(word_of(ring.stage()), a_size, warp, step, sums);
        wait_for_multiplies<1>();
        if (step && releases) last.arrive_in_block(lane);
        last = ring.empty();
        ring.advance();
      } while (++step < steps);
      wait_for_multiplies<0>();
      pin(sums);
    });
    if (releases) last.arrive_in_block(lane);
    corner.row += warp * kWarpRows;
    const int rows = tiles.rows - warp * kWarpRows;
    if (Tile::kDefers || __builtin_expect(p.out_dtype == Dtype::kFloat32, 0)) {
      write_floats<Tile::kCols>(p, corner, rows, sums);
    } else {
      RoundedRows<T, Tile::kCols> rounded;
      rounded.take(p, corner, rows, sums);
      rounded.write(p, plan.in_words, boxes + warp * kBoxBytes);
    }
    __syncwarp();
  }
}

// The same, where a tile is written during the first steps of the next.
//
// After the last tile, one more step only writes. So each piece of code exists once, which matters
// in a small product: code that is not in a cache takes a microsecond to fetch.
template <typename T, typename Tile>
__device__ __forceinline__ void sum_and_write(const Plan& plan, int warp, Ring ring,
                                              uint8_t* boxes) {
  const Product& p = plan.product;
  const int lane = threadIdx.x % kWarp, a_size = plan.feeds[0].slice_bytes() / 16;
  const bool releases = lane < plan.cluster;
  RoundedRows<T, Tile::kCols> rounded;
  Tiles<Tile> tiles(plan);
#pragma unroll 1
  while (true) {
    const bool more = tiles.advance();
    Corner corner = tiles.corner;
    if (more) prefetch_bias<T, Tile::kCols>(p, corner.col);
    const int steps = more ? plan.steps : 1;
    float sums[Tile::kCols / 2];
    Barrier last{};
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
      if (more) {
        ring.full().wait(ring.parity);
        const uint32_t stage = word_of(ring.stage());
        with_layouts<Tile>(plan, [&](auto along_a, auto along_b) {
          start_stage<T, Tile, along_a, along_b>(stage, a_size, warp, step, sums);
        });
        wait_for_multiplies<1>();
        if (step && releases) last.arrive_in_block(lane);
        last = ring.empty();
      }
      rounded.write(p, plan.in_words, boxes + warp * kBoxBytes,
                    more ? plan.boxes_per_step : rounded.kBoxes);
    }
    wait_for_multiplies<0>();
    pin(sums);
    if (!more) return;
    if (releases) last.arrive_in_block(lane);
    corner.row += warp * kWarpRows;
    rounded.take(p, corner, tiles.rows - warp * kWarpRows, sums);
  }
}

// Shared memory holds the stages, the warps' boxes and the barriers, in that order. A tile may load
// fewer rows of A than it multiplies: the multiply reads on into whatever follows them, and those
// rows of its result are dropped.
template <typename T, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    multiply_tiles(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  uint8_t* boxes = shared + plan.stages * plan.stage_bytes;
  Ring ring{shared_address(boxes + Tile::kWarps * kBoxBytes), shared_address(shared), plan.stages,
            plan.stage_bytes};
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const bool loads = warp >= Tile::kWarps && warp < Tile::kWarps + kLoaders;
  if (loads) prefetch_map(plan.feeds[warp - Tile::kWarps].map);
  // By one thread: synccheck misreads the addresses when each lane has a barrier of its own.
  if (threadIdx.x == 0) {
    Ring each = ring;
#pragma unroll
    for (int stage = 0; stage < kMostStages; ++stage, ++each.index) {
      each.full().init(kLoaders);
      each.empty().init(Tile::kWarps * plan.cluster);
    }
    Barrier::publish();
  }
  __syncthreads();
  if (plan.cluster > 1) cluster_arrive(), cluster_wait();
  if (plan.launch != Launch::kSecond) wait_for_previous_kernel();
  if (plan.launch == Launch::kFirst) let_next_kernel_start();

  if (warp < Tile::kWarps) {
    if constexpr (Tile::kRows > kGroupRows) raise_registers_to<Tile::kRegisters>();
    if (Tile::kDefers && plan.product.out_dtype != Dtype::kFloat32) {
      sum_and_write<T, Tile>(plan, warp, ring, boxes);
    } else {
      sum_then_write<T, Tile>(plan, warp, ring, boxes);
    }
  } else {
    if constexpr (Tile::kRows > kGroupRows) lower_registers_to<Tile::kLoaderRegisters>();
    if (loads && elect_one()) load_operand<Tile>(plan, warp - Tile::kWarps, ring);
    __syncwarp();
  }
  // A block's barriers must outlive its partners' last arrivals at them.
  if (plan.cluster > 1) cluster_arrive(), cluster_wait();
  // The next kernel waits only for this one.
  if (plan.launch == Launch::kSecond && blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
}

}  // namespace kg::matmul
