// The forward pass on Hopper for tiles of up to 8 rows, in the order of forward.cuh. It uses
// mma.sync, which has the bits of wgmma, so that four warps can share a block of keys.
//
// Four warps each take the scores of a quarter of the block, and pass them on in shared memory.
// Four more each weigh them all, and add a quarter of the values' columns. Bound by reading the
// cache.

#include "weights.cuh"

#if KG_HOPPER
#include "../matmul/mma_sync.cuh"
#include "loads.cuh"

namespace kg::attention {
namespace {

using matmul::Fragment;

constexpr int kLoaders = 2, kThreads = (kLoaders + 2 * kGroupWarps) * kWarp;

template <int kDim>
struct Shared : Stages<kDim, kDecodeRows, (kDim > 64 ? 3 : 6)> {
  // Of every 8 keys, each lane has two.
  float2 scores[2][block_keys(kDim) / 8][kWarp];
  RingBarriers<2> of_scores;
};

// Where the 16 columns from `col` on lie in a tile of `rows` rows.
__device__ uint32_t panel_of(uint32_t tile, int rows, int col) {
  return tile + col / kRowElements * rows * kRowBytes;
}

template <typename T, int kDim>
__device__ __forceinline__ void take_scores(const Plan& plan, Shared<kDim>& stages, int warp) {
  constexpr int kKeys = block_keys(kDim), kOwnKeys = kKeys / kGroupWarps;
  const int lane = threadIdx.x % kWarp, row = lane / 4;
  Ring works(stages.of_work), queries(stages.of_q);
  Ring keys(stages.of_k);
  Ring passed(stages.of_scores);
#pragma unroll 1
  while (true) {
    works.wait_until_full();
    const Work work = stages.work;
    const Span span = stages.spans[row];
    works.release();
    if (!work.rows) return;
    if (!work.blocks) continue;
    uint32_t q[kDim / 8];
    queries.wait_until_full();
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      const uint32_t word = panel_of(0, kDecodeRows, 8 * i) + matmul::swizzled(row, i % 8);
      q[i] = reinterpret_cast<const uint32_t*>(stages.q + word)[lane % 4];
    }
    queries.release();
#pragma unroll 1
    for (int block = 0; block < work.blocks; ++block) {
      float sums[kOwnKeys / 8][4] = {};
      keys.wait_until_full();
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        const Fragment a{q[2 * step], 0, q[2 * step + 1], 0};
        const uint32_t panel = panel_of(shared_address(stages.k[keys.stage()]), kKeys, 16 * step);
#pragma unroll
        for (int i = 0; i < kOwnKeys / 8; i += 2) {
          Fragment b;
          b.read<true, true>(panel, warp * kOwnKeys + 8 * i, step % 4);
          matmul::add_product<T>(sums[i], a, b.pairs);
          matmul::add_product<T>(sums[i + 1], a, b.pairs + 2);
        }
      }
      keys.release();
      passed.wait_until_empty();
      auto* own = stages.scores[passed.stage()] + warp * kOwnKeys / 8;
#pragma unroll
      for (int i = 0; i < kOwnKeys / 8; ++i) own[i][lane] = {sums[i][0], sums[i][1]};
      const int first = work.first_key + block * kKeys + warp * kOwnKeys;
      if (!Unmasked(span).covers(first, kOwnKeys)) {
        const int head = plan.tiling.head_of(work.tile, row);
        const int query = plan.tiling.token_of(work.tile, row);
#pragma unroll 1
        for (int i = 0; i < kOwnKeys / 4; ++i) {
          float& score = i % 2 ? own[i / 2][lane].y : own[i / 2][lane].x;
          score = masked(plan.problem, score, span, work.tile.sequence, head, query,
                         first + own_col() + column(i));
        }
      }
      arrive(passed.full()), ++passed.count;
    }
  }
}

// `sums` are the thread's columns from `col` on, two of every 8.
template <typename T, int kDim, int N>
__device__ __forceinline__ void write_row(const Plan& plan, const Work& work, int row, int col,
                                          const float2 (&sums)[N], Weights weights) {
  const Problem& p = plan.problem;
  const auto [number, out] = work.find_row(plan, row);
  const int64_t part = number * plan.parts + work.part;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (plan.parts > 1) {
      reinterpret_cast<float2&>(plan.part_sums[part * kDim + col + 8 * i]) = sums[i];
    } else if (col + 8 * i < p.v.dim) {
      reinterpret_cast<uint32_t*>(out)[col / 2 + 4 * i] =
          round_pair<T>(weights.normalise(sums[i].x), weights.normalise(sums[i].y));
    }
  }
  if (col) return;
  if (plan.parts > 1) {
    plan.part_weights[part] = weights;
  } else if (p.log_sums) {
    p.log_sums[number] = weights.log_sum(rate_of(p));
  }
}

template <typename T, int kDim>
__device__ __forceinline__ void add_values(const Plan& plan, Shared<kDim>& stages, int warp) {
  constexpr int kKeys = block_keys(kDim), kOwnCols = kDim / kGroupWarps, kPairs = kOwnCols / 8;
  const int lane = threadIdx.x % kWarp, row = lane / 4, first_col = warp * kOwnCols;
  const float rate = rate_of(plan.problem);
  Ring works(stages.of_work);
  Ring values(stages.of_v);
  Ring passed(stages.of_scores);
#pragma unroll 1
  while (true) {
    works.wait_until_full();
    const Work work = stages.work;
    works.release();
    if (!work.rows) return;
    Weights all, weights[1];
    float2 folded[kPairs] = {};
    float sums[kPairs][4] = {};
#pragma unroll 1
    for (int block = 1; block <= work.blocks; ++block) {
      float scores[kKeys / 4], factor[1];
      passed.wait_until_full();
#pragma unroll
      for (int i = 0; i < kKeys / 8; ++i) {
        const float2 pair = stages.scores[passed.stage()][i][lane];
        scores[2 * i] = pair.x, scores[2 * i + 1] = pair.y;
      }
      passed.release();
      weigh(scores, weights, factor, rate);
#pragma unroll
      for (auto& own : sums)
        own[0] = __fmul_rn(own[0], *factor), own[1] = __fmul_rn(own[1], *factor);
      const uint32_t panel = panel_of(shared_address(stages.v[values.stage()]), kKeys, first_col);
      values.wait_until_full();
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) {
        const float* s = scores + 4 * step;
        const Fragment a{round_pair<T>(s[0], s[1]), 0, round_pair<T>(s[2], s[3]), 0};
#pragma unroll
        for (int i = 0; i < kPairs; i += 2) {
          Fragment b;
          b.read<false, true>(panel, (first_col + 8 * i) % kRowElements, step);
          matmul::add_product<T>(sums[i], a, b.pairs);
          matmul::add_product<T>(sums[i + 1], a, b.pairs + 2);
        }
      }
      values.release();
      const int next = work.first_key + block * kKeys - work.sequence.origin;
      if (block < work.blocks && next % kSegmentKeys) continue;
      const Blend blend = all.fold(of_whole_row(*weights), rate);
      *weights = {};
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        folded[i] = {blend(folded[i].x, sums[i][0]), blend(folded[i].y, sums[i][1])};
        clear(sums[i]);
      }
    }
    if (row < work.rows) write_row<T, kDim>(plan, work, row, first_col + own_col(), folded, all);
  }
}

template <typename T, int kDim>
__global__ void __launch_bounds__(kThreads, 1) decode_tiles(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(matmul::kSwizzleBytes) uint8_t shared[];
  auto& stages = *reinterpret_cast<Shared<kDim>*>(shared);
  const int warp = same_in_warp(threadIdx.x / kWarp);
  if (threadIdx.x == 0) stages.of_scores.init(kGroupThreads, kGroupThreads);
  stages.prepare(plan, 2 * kGroupWarps, kGroupThreads);
  if (warp == 0) {
    load_queries_and_keys(plan, stages);
  } else if (warp == 1) {
    load_values(plan, stages);
  } else if (warp < kLoaders + kGroupWarps) {
    take_scores<T>(plan, stages, warp % kGroupWarps);
  } else {
    add_values<T>(plan, stages, warp % kGroupWarps);
  }
}

}  // namespace

void launch_decode(const Plan& plan, int blocks, Stream stream) {
  with_instance(plan.problem, [&]<typename T, int kDim>(T, std::integral_constant<int, kDim>) {
    const Grid grid{blocks, kThreads, stream, /*early=*/true, sizeof(Shared<kDim>)};
    launch(decode_tiles<T, kDim>, grid, plan);
  });
}

}  // namespace kg::attention
#endif
