// The 16-bit product on Hopper: one persistent block on each SM.
//
// Two warps, one for each operand, keep a ring of stages full through TMA. Each warpgroup
// multiplies 64 rows of the tile, 16 steps along K at a time and in order, into one set of sums.
// Two blocks whose tiles have an operand in common can take turns to load it, and multicast it.
// Large products are bound by the tensor cores, and those of few rows by reading B.
#pragma once

#include "epilogue.cuh"
#include "tma.cuh"

namespace kg::matmul {

constexpr int kGroupRows = 64, kGroupWarps = 4, kLoaders = 2;
constexpr int kMostStages = 8, kBarrierBytes = 16 * kMostStages;

// A stage holds kSlices slices of 64 steps along K: small tiles take several, to pass fewer
// barriers.
template <int kRows_, int kCols_, int kSlices_>
struct TileShape {
  static constexpr int kRows = kRows_, kCols = kCols_, kSlices = kSlices_;
  static constexpr int kWarps = kRows / kWarpRows, kThreads = (kWarps + kLoaders) * kWarp;
};

// How one operand reaches shared memory.
struct Feed {
  CUtensorMap map;
  bool along_depth, batched;
  bool whole_stage;  // in one box: TMA spends some 90 cycles on a box, however small
  int slice_bytes;
};

// The blocks of a cluster, one or two each way. Their ranks count down first.
struct Cluster {
  int down, across;

  __host__ __device__ int size() const { return down * across; }
  __device__ int row() const { return blockIdx.x & (down - 1); }
  __device__ int col() const { return blockIdx.x >> (down - 1) & (across - 1); }
};

struct Plan {
  Feed feeds[kLoaders];
  bool in_words;    // the result and the bias, 16 bytes at a time
  TileOrder order;  // of the clusters' tiles
  Cluster cluster;
  int stages, stage_bytes, steps;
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

// Calls `f` with the corner of each of this block's tiles.
template <typename Tile, typename F>
__device__ __forceinline__ void for_each_tile(const Plan& plan, F f) {
  const int shift = plan.cluster.size() / 2;
#pragma unroll 1
  for (uint32_t tile = blockIdx.x >> shift; tile < plan.order.count; tile += gridDim.x >> shift) {
    Corner corner = plan.order[tile];
    corner.row += plan.cluster.row() * Tile::kRows;
    corner.col += plan.cluster.col() * Tile::kCols;
    f(corner);
  }
}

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
  if (kSlices > 1 && feed.whole_stage) {
    const int4 at = feed.along_depth ? int4{0, line, first, matrix}
                                     : int4{line, first * kRowElements, 0, matrix};
    return load_box(feed.map, at, to, full, blocks);
  }
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice, to += feed.slice_bytes) {
    const int k = (first + slice) * kRowElements;
    if (feed.along_depth) {
      load_box(feed.map, {k, line, 0, matrix}, to, full, blocks);
      continue;
    }
#pragma unroll 1
    for (int own = 0; own * kRowBytes < feed.slice_bytes; own += panel_lines) {
      load_box(feed.map, {line + own, k, 0, matrix}, to + own * kRowBytes, full, blocks);
    }
  }
}

template <typename Tile>
__device__ __forceinline__ void load_operand(const Plan& plan, bool of_b, Ring ring) {
  const Feed& feed = plan.feeds[of_b];
  const Cluster& cluster = plan.cluster;
  const int offset = of_b * Tile::kSlices * plan.feeds[0].slice_bytes;
  // The blocks of a row share A, and those of a column B.
  const bool shared = (of_b ? cluster.down : cluster.across) > 1;
  const int turn = of_b ? cluster.row() : cluster.col();
  const uint16_t blocks = !shared ? 0
                          : of_b  ? 0b11 << 2 * cluster.col()
                                  : (1 | 1 << cluster.down) << cluster.row();
  for_each_tile<Tile>(plan, [&](Corner corner) {
    const int line = of_b ? corner.col : corner.row, matrix = feed.batched ? corner.matrix : 0;
    const auto [first, count] = steps_of<Tile>(plan, corner);
#pragma unroll 1
    for (int step = first; step < first + count; ++step, ring.advance()) {
      ring.empty().wait(ring.parity ^ 1);
      ring.full().arrive_expecting(Tile::kSlices * feed.slice_bytes);
      if (shared && step % 2 != turn) continue;
      load_stage<Tile::kSlices>(feed, panel_lines(of_b ? Tile::kCols : Tile::kRows), line, step,
                                matrix, ring.stage() + offset, ring.full(), blocks);
    }
  });
}

template <typename T, typename Tile, bool kAlongA, bool kAlongB>
__device__ __forceinline__ void sum_tile(const Plan& plan, int steps, int warp, Ring& ring,
                                         float (&sums)[Tile::kCols / 2]) {
  const int lane = threadIdx.x % kWarp, a_size = plan.feeds[0].slice_bytes >> 4;
  const bool releases = lane < plan.cluster.size();
  Barrier last{};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const uint32_t stage = word_of(ring.stage());
    ring.full().wait(ring.parity);
    begin_multiplies();
#pragma unroll
    for (int slice = 0; slice < Tile::kSlices; ++slice) {
      const uint32_t a = stage + slice * a_size + warp / kGroupWarps * (kPanelBytes / 16);
      const uint32_t b = stage + Tile::kSlices * a_size + slice * Tile::kCols * (kRowBytes / 16);
#pragma unroll
      for (int group = 0; group < kRowElements / 16; ++group) {
        start_multiply<T, kAlongA, kAlongB>(sums, describe_group<kAlongA, Tile::kRows>(a, group),
                                            describe_group<kAlongB, Tile::kCols>(b, group),
                                            step || slice || group);
      }
    }
    commit_multiplies();
    wait_for_multiplies<1>();
    if (step && releases) last.arrive_in_block(lane);
    last = ring.empty();
  }
  wait_for_multiplies<0>();
  pin(sums);
  if (releases) last.arrive_in_block(lane);
}

// So that the bias waits in L1 when the tile's sums are done.
template <typename T, int kCols>
__device__ void prefetch_bias(const Product& p, int first_col) {
  const int col = first_col + threadIdx.x % kWarp * kCols / kWarp;
  if (!p.bias || col >= p.b.lines) return;
  asm volatile(
      "prefetch.global.L1 [%0];" ::"l"(static_cast<const T*>(p.bias) + col * p.bias_stride));
}

// A multiplying warp's work. The usual product has a form of its own, which spills no register.
template <typename T, typename Tile, bool kInFloats>
__device__ __forceinline__ void sum_tiles(const Plan& plan, int warp, Ring ring, uint8_t* boxes) {
  for_each_tile<Tile>(plan, [&](Corner corner) {
    prefetch_bias<T, Tile::kCols>(plan.product, corner.col);
    const int steps = kInFloats ? steps_of<Tile>(plan, corner).count : plan.steps;
    float sums[Tile::kCols / 2];
    with_flag(plan.feeds[0].along_depth, [&](auto along_a) {
      plan.feeds[1].along_depth ? sum_tile<T, Tile, along_a, true>(plan, steps, warp, ring, sums)
                                : sum_tile<T, Tile, along_a, false>(plan, steps, warp, ring, sums);
    });
    corner.row += warp * kWarpRows;
    if (corner.row >= plan.product.a.lines) return;
    if constexpr (kInFloats) {
      write_floats<Tile::kCols>(plan.product, corner, sums);
    } else {
      write_rounded<T, Tile::kCols>(plan.product, plan.in_words, corner, boxes + warp * kBoxBytes,
                                    sums);
    }
  });
}

// Shared memory holds the stages, the warps' boxes and the barriers, in that order. Of an A with
// under 64 rows only those are loaded: the multiply reads on into whatever follows them, and those
// rows of its result are dropped.
template <typename T, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    multiply_tiles(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t shared[];
  uint8_t* boxes = shared + plan.stages * plan.stage_bytes;
  Ring ring{shared_address(boxes + Tile::kWarps * kBoxBytes), shared_address(shared), plan.stages,
            plan.stage_bytes};
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  if (warp >= Tile::kWarps) prefetch_map(plan.feeds[warp - Tile::kWarps].map);
  // By one thread: synccheck misreads the addresses when each lane has a barrier of its own.
  if (threadIdx.x == 0) {
    Ring each = ring;
#pragma unroll
    for (int stage = 0; stage < kMostStages; ++stage, ++each.index) {
      each.full().init(kLoaders);
      each.empty().init(Tile::kWarps * plan.cluster.size());
    }
    Barrier::publish();
  }
  __syncthreads();
  if (plan.cluster.size() > 1) cluster_arrive(), cluster_wait();

  if (warp >= Tile::kWarps) {
    if (elect_one()) load_operand<Tile>(plan, warp - Tile::kWarps, ring);
    __syncwarp();
  } else {
    plan.product.out_dtype == Dtype::kFloat32 ? sum_tiles<T, Tile, true>(plan, warp, ring, boxes)
                                              : sum_tiles<T, Tile, false>(plan, warp, ring, boxes);
  }
  // A block's barriers must outlive its partners' last arrivals at them.
  if (plan.cluster.size() > 1) cluster_arrive(), cluster_wait();
}

}  // namespace kg::matmul
