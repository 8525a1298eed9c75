// The loading warps of the forward pass on Hopper, and the shared memory that they fill.
//
// One warp claims the next tile, finds its keys, announces it, and loads its queries and keys.
// Another loads its values.
#pragma once

#include "forward.cuh"

namespace kg::attention {

struct Work {
  Tile tile;
  Sequence sequence;
  int rows;  // zero when there is no more work
  int part, first_seen, first_key, blocks;

  struct Row {
    int64_t number;
    char* out;
  };

  __device__ Row find_row(const Plan& plan, int row) const {
    const int batch = sequence.queries.batch, head = plan.tiling.head_of(tile, row);
    const int token = sequence.queries.start + plan.tiling.token_of(tile, row);
    return {row_number(plan.problem.q, batch, head, token),
            row_address(plan.problem.out, 2, batch, head, token)};
  }
};

template <int kDim_, int kRows_, int kCount>
struct Stages {
  static constexpr int kDim = kDim_, kRows = kRows_;
  static constexpr int kKeys = block_keys(kDim), kBytes = 2 * kKeys * kDim;

  uint8_t q[2 * kRows * kDim], k[kCount][kBytes], v[kCount][kBytes];
  Span spans[kRows];
  Work work;
  RingBarriers<1> of_work, of_q;
  RingBarriers<kCount> of_k, of_v;
  uint64_t values_arrived;

  // Begins a kernel in which `warps` warps multiply, and `readers` arrivals free a stage.
  __device__ __forceinline__ void prepare(const Plan& plan, int warps, int readers) {
    if (threadIdx.x == 0) {
      of_work.init((warps + 1) * kWarp), of_q.init(readers), of_k.init(readers), of_v.init(readers);
      Barrier{shared_address(&values_arrived)}.init(kWarp);
      Barrier::publish();
    }
    if (threadIdx.x == kWarp) {
      matmul::prefetch_map(plan.k), matmul::prefetch_map(plan.q), matmul::prefetch_map(plan.v);
    }
    __syncthreads();
    wait_for_previous_kernel();
  }
};

// The whole warp calls it.
template <typename Shared>
__device__ __forceinline__ void load_block(const Plan& plan, const CUtensorMap& map,
                                           const Sequence& s, int head, int first_key, uint32_t to,
                                           Barrier full) {
  constexpr int kKeys = Shared::kKeys;
  const Problem& p = plan.problem;
  expect_load(full, Shared::kBytes);
  if (!p.page_table && elect_one()) {
    load_rows<Shared::kDim, kKeys>(map, s.keys.batch, head, s.keys.start + first_key, to, full);
  }
  __syncwarp();
  if (!p.page_table) return;
  const int* pages = p.page_table + int64_t{s.number} * p.pages_per_sequence;
#pragma unroll 1
  for (int row = threadIdx.x % kWarp * plan.box_keys; row < kKeys; row += kWarp * plan.box_keys) {
    const int key = first_key + row, page = key < s.keys.length ? pages[key / p.k.tokens] : -1;
    load_rows<Shared::kDim, kKeys>(map, page, head, key % p.k.tokens, to + row * kRowBytes, full);
  }
  __syncwarp();
}

// Describes the work of that number in shared memory, unless its tile has no rows.
template <typename Shared>
__device__ __forceinline__ Work announce(const Plan& plan, Shared& stages, int number,
                                         Ring<1>& works) {
  constexpr int kKeys = Shared::kKeys;
  const Problem& p = plan.problem;
  const Tiling& tiling = plan.tiling;
  const Tile tile = tiling.find_queries(p, number % tiling.count());
  const Sequence s(p, tile.sequence);
  Work work{tile, s, tiling.rows_of(tile, s.queries.length), number / tiling.count()};
  if (!work.rows) return work;
  works.wait_until_empty();
  Reach reach;
#pragma unroll 1
  for (int row = threadIdx.x % kWarp; row < plan.rows; row += kWarp) {
    Span span = Span::of(-kKeys, kMostTokens + kKeys, false);  // spares a missing row the masking
    if (row < work.rows) {
      span = s.span(p, tiling.head_of(tile, row), tiling.token_of(tile, row));
      reach.add(span);
    }
    stages.spans[row] = span;
  }
  reach.across_warp();
  if (plan.parts > 1) {
    const int start = s.origin + work.part * kSegmentKeys;
    reach = {max(reach.first, start), min(reach.end, start + kSegmentKeys)};
  }
  if (reach.first < reach.end) {
    work.first_seen = reach.first, work.first_key = s.block_of(reach.first, kKeys);
    work.blocks = (reach.end - work.first_key + kKeys - 1) / kKeys;
  }
  if (threadIdx.x % kWarp == 0) stages.work = work;
  arrive(works.full()), ++works.count;
  return work;
}

template <typename Shared>
__device__ __forceinline__ void load_queries_and_keys(const Plan& plan, Shared& stages) {
  const Problem& p = plan.problem;
  const Tiling& tiling = plan.tiling;
  const bool leads = threadIdx.x % kWarp == 0;
  Ring works(stages.of_work), queries(stages.of_q);
  Ring keys(stages.of_k);
#pragma unroll 1
  for (int number = blockIdx.x; number < tiling.count() * plan.parts;) {
    const Work work = announce(plan, stages, number, works);
    const Sequence& s = work.sequence;
    const int head = work.tile.head / group_of(p);
#pragma unroll 1
    for (int block = 0; block < work.blocks; ++block, ++keys.count) {
      keys.wait_until_empty();
      load_block<Shared>(plan, plan.k, s, head, work.first_key + block * stages.kKeys,
                         shared_address(stages.k[keys.stage()]), keys.full());
      if (block) continue;
      // After the first keys, whose stage is free sooner.
      queries.wait_until_empty();
      expect_load(queries.full(), 2 * Shared::kDim * tiling.pack * tiling.tokens);
      if (elect_one()) {
        load_rows<Shared::kDim, Shared::kRows>(plan.q, s.queries.batch, work.tile.head,
                                               s.queries.start + work.tile.token,
                                               shared_address(stages.q), queries.full());
      }
      __syncwarp();
      ++queries.count;
    }
    if (plan.claimed && leads) number = atomicAdd(plan.claimed, 1);
    number = __shfl_sync(kAllLanes, number, 0) + gridDim.x;
  }
  works.wait_until_empty();
  if (leads) stages.work.rows = 0;
  arrive(works.full());
}

template <typename Shared>
__device__ __forceinline__ void load_values(const Plan& plan, Shared& stages) {
  const Problem& p = plan.problem;
  const bool has_gaps = p.key_offsets || p.key_lengths;
  RowClearing clearing{{shared_address(&stages.values_arrived)}};
  Ring works(stages.of_work);
  Ring values(stages.of_v);
#pragma unroll 1
  for (;;) {
    works.wait_until_full();
    const Work work = stages.work;
    works.release();
    if (!work.rows) return;
    const int head = work.tile.head / group_of(p);
#pragma unroll 1
    for (int block = 0; block < work.blocks; ++block, ++values.count) {
      const int key = work.first_key + block * stages.kKeys;
      const int first = work.first_seen - key, end = work.sequence.keys.length - key;
      const bool clears = has_gaps && (first > 0 || end < stages.kKeys);
      uint8_t* stage = stages.v[values.stage()];
      values.wait_until_empty();
      load_block<Shared>(plan, plan.v, work.sequence, head, key, shared_address(stage),
                         clears ? clearing.arrived : values.full());
      if (clears) clearing.keep<Shared::kKeys, Shared::kBytes>(stage, first, end, values.full());
    }
  }
}

}  // namespace kg::attention
