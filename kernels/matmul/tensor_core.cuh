// The 16-bit product on Hopper: one persistent block on each SM.
//
// Two warps, one for each operand, keep a ring of stages full through TMA. Each warpgroup
// multiplies 64 rows of the tile, 16 steps along K at a time and in order, into one set of sums.
// Two blocks with large tiles, one above the other, load half of B's tile each and multicast it.
// Large products are bound by the tensor cores, and those of few rows by reading B.
#pragma once

#include "../common/team.cuh"
#include "tile_order.cuh"
#include "tma.cuh"

namespace kg::matmul {

constexpr int kGroupRows = 64, kGroupWarps = 4, kWarpRows = 16, kLoaders = 2;
// A warp's results leave through a box of its 16 rows.
constexpr int kBoxBytes = kWarpRows * kRowBytes;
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
  bool halved;       // between the two blocks of a cluster
  bool whole_stage;  // in one box: TMA spends some 90 cycles on a box, however small
  int slice_bytes, box_runs;
};

struct Plan {
  Feed feeds[kLoaders];
  bool in_words;    // the result and the bias, 16 bytes at a time
  TileOrder order;  // of the clusters' tiles
  int cluster, stages, stage_bytes, steps;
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
  const int shift = plan.cluster - 1, rank = blockIdx.x & shift;
#pragma unroll 1
  for (uint32_t tile = blockIdx.x >> shift; tile < plan.order.count; tile += gridDim.x >> shift) {
    Corner corner = plan.order[tile];
    corner.row += rank * Tile::kRows;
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

template <typename Tile>
__device__ __forceinline__ void load_operand(const Plan& plan, int which, Ring ring) {
  const Feed& feed = plan.feeds[which];
  const int first_run = feed.halved ? blockIdx.x % 2 * feed.box_runs : 0;
  const int offset = which * Tile::kSlices * plan.feeds[0].slice_bytes + first_run * kRowBytes;
  for_each_tile<Tile>(plan, [&](Corner corner) {
    const int line = which ? corner.col : corner.row, matrix = feed.batched ? corner.matrix : 0;
    const auto [first, count] = steps_of<Tile>(plan, corner);
#pragma unroll 1
    for (int step = first; step < first + count; ++step, ring.advance()) {
      ring.empty().wait(ring.parity ^ 1);
      ring.full().arrive_expecting(Tile::kSlices * feed.slice_bytes);
      if (Tile::kSlices > 1 && feed.whole_stage) {
        load_box(feed.map, {0, line, step * Tile::kSlices, matrix}, ring.stage() + offset,
                 ring.full(), false);
        continue;
      }
#pragma unroll
      for (int slice = 0; slice < Tile::kSlices; ++slice) {
        const int k = (step * Tile::kSlices + slice) * kRowElements;
        const uint32_t to = ring.stage() + offset + slice * feed.slice_bytes;
        if (feed.along_depth) {
          load_box(feed.map, {k, line + first_run, 0, matrix}, to, ring.full(), feed.halved);
          continue;
        }
#pragma unroll 1
        for (int panel = 0; panel * kPanelBytes < feed.slice_bytes; ++panel) {
          const int4 at{line + panel * kRowElements, k + first_run, 0, matrix};
          load_box(feed.map, at, to + panel * kPanelBytes, ring.full(), feed.halved);
        }
      }
    }
  });
}

template <typename T, typename Tile, bool kAlongA, bool kAlongB>
__device__ __forceinline__ void sum_tile(const Plan& plan, int steps, int warp, Ring& ring,
                                         float (&sums)[Tile::kCols / 2]) {
  const int lane = threadIdx.x % kWarp, a_size = plan.feeds[0].slice_bytes >> 4;
  Barrier last{};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const uint32_t stage = describe_tile(ring.stage());
    ring.full().wait(ring.parity);
    begin_multiplies();
#pragma unroll
    for (int slice = 0; slice < Tile::kSlices; ++slice) {
      const uint32_t a = stage + slice * a_size + warp / kGroupWarps * (kPanelBytes / 16);
      const uint32_t b = stage + Tile::kSlices * a_size + slice * Tile::kCols * (kRowBytes / 16);
#pragma unroll
      for (int group = 0; group < kRowElements / 16; ++group) {
        start_multiply<T, kAlongA, kAlongB>(sums, describe_group<kAlongA>(a, group),
                                            describe_group<kAlongB>(b, group),
                                            step || slice || group);
      }
    }
    commit_multiplies();
    wait_for_multiplies<1>();
    if (step && lane < plan.cluster) last.arrive_in_block(lane);
    last = ring.empty();
  }
  wait_for_multiplies<0>();
  pin(sums);
  if (lane < plan.cluster) last.arrive_in_block(lane);
}

template <typename T>
__device__ T add(T a, T b) {
  return a + b;
}

template <typename T>
__device__ uint4 add(uint4 a, uint4 b) {
  const auto pair = [](uint32_t x, uint32_t y) {
    const Pair<T> sum = reinterpret_cast<Pair<T>&>(x) + reinterpret_cast<Pair<T>&>(y);
    return reinterpret_cast<const uint32_t&>(sum);
  };
  return {pair(a.x, b.x), pair(a.y, b.y), pair(a.z, b.z), pair(a.w, b.w)};
}

// Adds the bias to a box of rounded results and copies it to memory, kWidth elements to a lane.
// A TMA store would save about 1% on large products, but compute-sanitizer's initcheck does not see
// one, and reports every later read of the result.
template <typename T, int kWidth, int kCols>
__device__ void copy_box(const Product& p, Corner corner, const uint8_t* box) {
  using Bits = std::conditional_t<kWidth == 1, T, uint4>;
  constexpr int kAcross = kCols / kWidth < kWarp ? kCols / kWidth : kWarp, kDown = kWarp / kAcross;
  const int lane = threadIdx.x % kWarp;
  const int rows = p.a.lines - corner.row, cols = p.b.lines - corner.col;
  T* out = row_of_result<T>(p, corner) + corner.col;
#pragma unroll
  for (int first = 0; first < kCols; first += kAcross * kWidth) {
    const int col = first + lane % kAcross * kWidth;
    if (col >= cols) continue;
    const T* from = static_cast<const T*>(p.bias) + (corner.col + col) * p.bias_stride;
    const Bits bias = p.bias ? *reinterpret_cast<const Bits*>(from) : Bits{};
#pragma unroll 4
    for (int pass = 0; pass < kWarpRows / kDown; ++pass) {
      const int row = pass * kDown + lane / kAcross;
      const Bits value =
          *reinterpret_cast<const Bits*>(box + row * kRowBytes + (2 * col ^ row % 8 * 16));
      if (row >= rows) continue;
      *reinterpret_cast<Bits*>(out + row * p.out_row_stride + col) =
          p.bias ? add<T>(value, bias) : value;
    }
  }
}

// So that the bias waits in L1 when the tile's sums are done.
template <typename T, int kCols>
__device__ void prefetch_bias(const Product& p, int first_col) {
  const int col = first_col + threadIdx.x % kWarp * kCols / kWarp;
  if (!p.bias || col >= p.b.lines) return;
  asm volatile(
      "prefetch.global.L1 [%0];" ::"l"(static_cast<const T*>(p.bias) + col * p.bias_stride));
}

// Writes a warp's 16 rows, whose corner this is.
template <typename T, int kCols>
__device__ __forceinline__ void write_rows(const Plan& plan, Corner corner, uint8_t* box,
                                           const float (&sums)[kCols / 2]) {
  constexpr int kBoxCols = kCols < kRowElements ? kCols : kRowElements, kCount = kCols / kBoxCols;
  const Product& p = plan.product;
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int number = 0; number < kCount; ++number, corner.col += kBoxCols) {
    uint32_t pairs[kBoxCols / 16][4];
#pragma unroll
    for (int i = 0; i < kBoxCols / 4; ++i) {
      // Adding zero turns -0 into 0, so that the zeros which pad K leave no trace.
      const float* two = &sums[number * kBoxCols / 2 + 2 * i];
      pairs[i / 4][i % 4] = round_pair<T>(fmaf(two[0], p.scale, 0.0f), fmaf(two[1], p.scale, 0.0f));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kBoxCols / 16; ++i) {
      const int word = (2 * i + lane / 16) ^ lane % 8;
      store_fragment(shared_address(box) + lane % 16 * kRowBytes + 16 * word, pairs[i]);
    }
    __syncwarp();
    plan.in_words ? copy_box<T, 8, kBoxCols>(p, corner, box)
                  : copy_box<T, 1, kBoxCols>(p, corner, box);
  }
}

// Writes the float32 sums of a warp's 16 rows straight from the registers.
template <int kCols>
__device__ __forceinline__ void write_part(const Product& p, Corner corner,
                                           const float (&sums)[kCols / 2]) {
  const int lane = threadIdx.x % kWarp, col = corner.col + lane % 4 * 2, left = p.b.lines - col;
  corner.row += lane / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half, corner.row += 8) {
    if (corner.row >= p.a.lines) return;
    float2* out = reinterpret_cast<float2*>(row_of_result<float>(p, corner) + col);
#pragma unroll
    for (int i = 0; i < kCols / 8; ++i) {
      if (8 * i < left) out[4 * i] = {sums[4 * i + 2 * half], sums[4 * i + 2 * half + 1]};
    }
  }
}

// A multiplying warp's work. The usual product has a form of its own, which spills no register.
template <typename T, typename Tile, bool kInParts>
__device__ __forceinline__ void sum_tiles(const Plan& plan, int warp, Ring ring, uint8_t* boxes) {
  for_each_tile<Tile>(plan, [&](Corner corner) {
    prefetch_bias<T, Tile::kCols>(plan.product, corner.col);
    const int steps = kInParts ? steps_of<Tile>(plan, corner).count : plan.steps;
    float sums[Tile::kCols / 2];
    with_flag(plan.feeds[0].along_depth, [&](auto along_a) {
      if (Tile::kCols < kRowElements || plan.feeds[1].along_depth) {
        sum_tile<T, Tile, along_a, true>(plan, steps, warp, ring, sums);
      } else if constexpr (Tile::kCols >= kRowElements) {
        sum_tile<T, Tile, along_a, false>(plan, steps, warp, ring, sums);
      }
    });
    corner.row += warp * kWarpRows;
    if (corner.row >= plan.product.a.lines) return;
    if constexpr (kInParts) {
      write_part<Tile::kCols>(plan.product, corner, sums);
    } else {
      write_rows<T, Tile::kCols>(plan, corner, boxes + warp * kBoxBytes, sums);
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
      each.empty().init(Tile::kWarps * plan.cluster);
    }
    Barrier::publish();
  }
  __syncthreads();
  if (plan.cluster > 1) cluster_arrive(), cluster_wait();

  if (warp >= Tile::kWarps) {
    if (elect_one()) load_operand<Tile>(plan, warp - Tile::kWarps, ring);
    __syncwarp();
  } else {
    plan.product.parts > 1 ? sum_tiles<T, Tile, true>(plan, warp, ring, boxes)
                           : sum_tiles<T, Tile, false>(plan, warp, ring, boxes);
  }
  // A block's barriers must outlive its partner's last arrival at them.
  if (plan.cluster > 1) cluster_arrive(), cluster_wait();
}

}  // namespace kg::matmul
