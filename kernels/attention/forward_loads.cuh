// The loading warps of the forward pass on Hopper, and the shared memory that they fill.
//
// One warp claims the next tile, finds its keys, announces it, and loads its queries and keys.
// Another loads its values.
#pragma once

#include "hopper.cuh"

namespace kg::attention {

struct Plan {
  CUtensorMap q, k, v;
  Problem problem;
  Tiling tiling;
  int groups;    // that multiply: one for tiles of at most 64 rows, or two
  int box_keys;  // a block of keys, or the part of one that cannot cross a page
  int parts;     // if over one, each segment of a tile is work of its own
  int* claimed;  // counts the work after each block's first; if null, the blocks take turns
  // Each row's result for each part.
  float* part_sums;
  Weights* part_weights;
  float4* folded;  // where shared memory has no room for it
};

struct Work {
  Tile tile;
  Sequence sequence;
  int rows;  // zero when there is no more work
  int part, first_seen, first_key, blocks;
};

template <int kDim>
struct Stages {
  static constexpr int kKeys = kDim > 128 ? 64 : 128, kCount = kDim > 64 ? 2 : 4;
  static constexpr int kBytes = 2 * kKeys * kDim;
  // The sums of the segments so far, as words of each multiplying thread.
  static constexpr int kFoldedWords = kTileRows * kDim / 4;
  static constexpr bool kHoldsFolded = kDim <= 128;

  uint8_t q[2 * kTileRows * kDim], k[kCount][kBytes], v[kCount][kBytes];
  float4 folded[kHoldsFolded ? kFoldedWords : 1];
  Span spans[kTileRows];
  Work work;
  RingBarriers<1> of_work, of_q;
  RingBarriers<kCount> of_k, of_v;
  uint64_t values_arrived;
};

// The whole warp calls it.
template <int kDim>
__device__ __forceinline__ void load_block(const Plan& plan, const CUtensorMap& map,
                                           const Sequence& s, int head, int first_key, uint32_t to,
                                           Barrier full) {
  constexpr int kKeys = Stages<kDim>::kKeys;
  const Problem& p = plan.problem;
  if (elect_one()) {
    full.arrive_expecting(Stages<kDim>::kBytes);
    if (!p.page_table) {
      load_rows<kDim, kKeys>(map, s.keys.batch, head, s.keys.start + first_key, to, full);
    }
  }
  __syncwarp();
  if (!p.page_table) return;
  const int* pages = p.page_table + int64_t{s.number} * p.pages_per_sequence;
#pragma unroll 1
  for (int row = threadIdx.x % kWarp * plan.box_keys; row < kKeys; row += kWarp * plan.box_keys) {
    const int key = first_key + row, page = key < s.keys.length ? pages[key / p.k.tokens] : -1;
    load_rows<kDim, kKeys>(map, page, head, key % p.k.tokens, to + row * kRowBytes, full);
  }
  __syncwarp();
}

// Describes the work of that number in shared memory, unless its tile has no rows.
template <int kDim>
__device__ __forceinline__ Work announce(const Plan& plan, Stages<kDim>& stages, int number,
                                         Ring<1>& works) {
  constexpr int kKeys = Stages<kDim>::kKeys;
  const Problem& p = plan.problem;
  const Tiling& tiling = plan.tiling;
  const Tile tile = tiling.find_queries(p, number % tiling.count());
  const Sequence s(p, tile.sequence);
  Work work{tile, s, tiling.rows_of(tile, s.queries.length), number / tiling.count()};
  if (!work.rows) return work;
  works.wait_until_empty();
  Reach reach;
#pragma unroll 1
  for (int row = threadIdx.x % kWarp; row < plan.groups * kGroupRows; row += kWarp) {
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
  arrive_as_warp(works.full()), ++works.count;
  return work;
}

template <int kDim>
__device__ __forceinline__ void load_queries_and_keys(const Plan& plan, Stages<kDim>& stages) {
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
      load_block<kDim>(plan, plan.k, s, head, work.first_key + block * stages.kKeys,
                       shared_address(stages.k[keys.stage()]), keys.full());
      if (block) continue;
      // After the first keys, whose stage is free sooner.
      queries.wait_until_empty();
      if (elect_one()) {
        queries.full().arrive_expecting(2 * kDim * tiling.pack * tiling.tokens);
        load_rows<kDim, kTileRows>(plan.q, s.queries.batch, work.tile.head,
                                   s.queries.start + work.tile.token, shared_address(stages.q),
                                   queries.full());
      }
      __syncwarp();
      ++queries.count;
    }
    if (plan.claimed && leads) number = atomicAdd(plan.claimed, 1);
    number = __shfl_sync(kAllLanes, number, 0) + gridDim.x;
  }
  works.wait_until_empty();
  if (leads) stages.work.rows = 0;
  arrive_as_warp(works.full());
}

// Clears the rows of a stage of values outside [first, end).
template <int kDim>
__device__ __forceinline__ void clear_values(uint8_t* stage, int first, int end) {
  constexpr int kRowWords = kRowBytes / 16;
#pragma unroll 4
  for (int word = threadIdx.x % kWarp; word < Stages<kDim>::kBytes / 16; word += kWarp) {
    const int row = word / kRowWords % Stages<kDim>::kKeys;
    if (row < first || row >= end) reinterpret_cast<uint4*>(stage)[word] = {};
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A weight of zero does not hide NaN. So where a block reaches into another sequence, or into
// the unused part of a cache, those values are cleared before the block is passed on.
template <int kDim>
__device__ __forceinline__ void load_values(const Plan& plan, Stages<kDim>& stages) {
  const Problem& p = plan.problem;
  const bool has_gaps = p.key_offsets || p.key_lengths;
  const Barrier arrived{shared_address(&stages.values_arrived)};
  Ring works(stages.of_work);
  Ring values(stages.of_v);
#pragma unroll 1
  for (int parity = 0;;) {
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
      load_block<kDim>(plan, plan.v, work.sequence, head, key, shared_address(stage),
                       clears ? arrived : values.full());
      if (!clears) continue;
      arrived.wait(parity), parity ^= 1;
      clear_values<kDim>(stage, first, end);
      arrive_as_warp(values.full());
    }
  }
}

}  // namespace kg::attention
