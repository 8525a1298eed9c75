// The forward pass on Hopper, for prefill and decode alike: one persistent block on each SM.
//
// A row's order of summation follows only its keys' positions from the origin. It takes them in
// ascending blocks of 128 (64 for heads over 128), with a running top score. Each segment of 1024
// starts afresh, and the segments are folded from first to last. A block or segment that a row does
// not see changes none of its bits, so the row may be in any tile.
//
// A warpgroup has 64 rows. It takes the exponentials of one block while the tensor cores add the
// values of the block before. Where there are few tiles, each segment is work of its own, and a
// second kernel folds them. Prefill is bound by the tensor cores, and decode by reading the cache.

#include "weights.cuh"

#if KG_HOPPER
#include "forward_loads.cuh"

namespace kg::attention {
namespace {

// Two warpgroups take turns to start their products, so that the tensor cores work for one while
// the other takes its exponentials.
struct Turns {
  int group;
  bool shared;

  __device__ void begin() const {
    if (group == 1) pass();
  }
  __device__ void wait() const {
    if (shared) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  __device__ void pass() const {
    if (shared) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
  }
  __device__ void end() const {
    if (group == 0) wait();
  }
};

// Turns a block's scores into weights, and gives the factors for the sums so far.
template <int N>
__device__ __forceinline__ void weigh(float (&scores)[N], Weights (&weights)[2],
                                      float (&factors)[2], float rate) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    float tops[]{scores[place(r, 0)], scores[place(r, 1)]};
#pragma unroll
    for (int i = 2; i < N / 2; ++i) tops[i % 2] = fmaxf(tops[i % 2], scores[place(r, i)]);
    factors[r] = weights[r].raise(across_lanes(fmaxf(tops[0], tops[1]), Max{}, 1, 4), rate);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    Weights& w = weights[i / 2 % 2];
    scores[i] = weight_of(scores[i], w.top, rate);
    w.sum = __fadd_rn(w.sum, scores[i]);
  }
}

// The segments that a thread's two rows have finished.
struct Folded {
  float4* words;  // 256 apart
  Weights weights[2];
  bool any = false;

  // Ends a segment. `sums` and `this->weights` then cover all segments so far.
  template <int N>
  __device__ __forceinline__ void add(float (&sums)[N], const Weights (&segment)[2], float rate) {
    Blend blends[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      blends[r] =
          weights[r].fold({segment[r].top, across_lanes(segment[r].sum, Add{}, 1, 4)}, rate);
    }
    if (!any) return;
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const float4 word = words[i / 4 * 2 * kGroupThreads];
      sums[i] = blends[0](word.x, sums[i]), sums[i + 1] = blends[0](word.y, sums[i + 1]);
      sums[i + 2] = blends[1](word.z, sums[i + 2]), sums[i + 3] = blends[1](word.w, sums[i + 3]);
    }
  }

  template <int N>
  __device__ __forceinline__ void keep(float (&sums)[N]) {
    any = true;
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      words[i / 4 * 2 * kGroupThreads] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
    }
    clear(sums);
  }
};

template <typename T, int N>
__device__ __forceinline__ void write_row(const Plan& plan, const Work& work,
                                          const float (&sums)[N], int r, Weights weights) {
  const Problem& p = plan.problem;
  const int row = own_row() + 8 * r, batch = work.sequence.queries.batch;
  const int head = plan.tiling.head_of(work.tile, row);
  const int token = work.sequence.queries.start + plan.tiling.token_of(work.tile, row);
  const bool exists = row < work.rows, leads = exists && own_col() == 0;
  const int64_t number = row_number(p.q, batch, head, token);
  if (plan.parts == 1) {
    store_row<T>(sums, r, row_address(p.out, 2, batch, head, token), exists ? p.v.dim : 0,
                 [&](float sum) { return weights.normalise(sum); });
    if (leads && p.log_sums) p.log_sums[number] = weights.log_sum(rate_of(p));
  } else if (exists) {
    const int64_t part = number * plan.parts + work.part;
    if (leads) plan.part_weights[part] = weights;
    auto* to = reinterpret_cast<float2*>(plan.part_sums + part * 2 * N + own_col());
#pragma unroll
    for (int i = 0; i < N / 2; i += 2) to[2 * i] = {sums[place(r, i)], sums[place(r, i + 1)]};
  }
}

template <typename T, int kDim>
__device__ __forceinline__ void attend_tiles(const Plan& plan, Stages<kDim>& stages, int group) {
  constexpr int kKeys = Stages<kDim>::kKeys;
  const Problem& p = plan.problem;
  const float rate = rate_of(p);
  const uint32_t q = shared_address(stages.q) + group * kGroupRows * kRowBytes;
  const Turns turns{group, plan.groups > 1};
  Ring works(stages.of_work), queries(stages.of_q);
  Ring keys(stages.of_k), values(stages.of_v);
  turns.begin();
#pragma unroll 1
  while (true) {
    works.wait_until_full();
    const Work work = stages.work;
    const Span spans[]{stages.spans[own_row()], stages.spans[own_row() + 8]};
    works.release();
    if (!same_in_warp(work.rows)) break;
    const Unmasked unmasked = Unmasked::in_warp(spans[0], spans[1]);

    Folded folded{
        (stages.kHoldsFolded ? stages.folded : plan.folded + blockIdx.x * stages.kFoldedWords) +
        (threadIdx.x - kGroupThreads)};
    Weights weights[2];
    float scores[kKeys / 2], sums[kDim / 2], factors[2];
    clear(sums);
    uint32_t rounded[kKeys / 4];
    int key = same_in_warp(work.first_key);
    const int last_key = key + (same_in_warp(work.blocks) - 1) * kKeys;
    const int origin = same_in_warp(work.sequence.origin);

    const auto start_next_scores = [&] {
      begin_multiplies();
      start_scores<T, kDim>(scores, q, shared_address(stages.k[keys.stage()]));
      commit_multiplies();
    };
    const auto start_adding_values = [&] {
      values.wait_until_full();
      begin_multiplies();
      start_sums<T>(sums, rounded, shared_address(stages.v[values.stage()]));
      commit_multiplies();
    };
    const auto weigh_scores = [&] {
      pin(scores);
      keys.release();
      if (key == last_key) queries.release();
      if (!unmasked.covers(key, kKeys)) {
        mask_scores<T>(p, scores, spans, key, [&](int row) {
          return Tile{work.tile.sequence, plan.tiling.head_of(work.tile, row),
                      plan.tiling.token_of(work.tile, row)};
        });
      }
      weigh(scores, weights, factors, rate);
      pin(scores);
    };

    if (key <= last_key) {
      keys.wait_until_full();
      queries.wait_until_full();
      start_next_scores();
      wait_for_multiplies<0>();
      weigh_scores();
      round_all<T>(rounded, scores);
#pragma unroll 1
      while (key != last_key) {
        key += kKeys;
        pin(sums);
        keys.wait_until_full();
        turns.wait();
        start_next_scores();
        start_adding_values();
        turns.pass();
        const bool starts_segment = (key - origin) % kSegmentKeys == 0;
        const Weights before[]{weights[0], weights[1]};
        if (starts_segment) weights[0] = weights[1] = {};
        wait_for_multiplies<1>();
        weigh_scores();
        // Returns at once. Its loop keeps ptxas from moving the next wait before the exponentials.
        values.wait_until_full();
        wait_for_multiplies<0>();
        pin(sums);
        values.release();
        round_all<T>(rounded, scores);
        if (starts_segment) {
          folded.add(sums, before, rate);
          folded.keep(sums);
        } else {
#pragma unroll
          for (int i = 0; i < kDim / 2; ++i) sums[i] = __fmul_rn(sums[i], factors[i / 2 % 2]);
        }
      }
      pin(sums);
      start_adding_values();
      wait_for_multiplies<0>();
      pin(sums);
      values.release();
    }
    folded.add(sums, weights, rate);
    write_row<T>(plan, work, sums, 0, folded.weights[0]);
    write_row<T>(plan, work, sums, 1, folded.weights[1]);
  }
  turns.end();
}

template <typename T, int kDim>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attend_blocks(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(matmul::kSwizzleBytes) uint8_t shared[];
  auto& stages = *reinterpret_cast<Stages<kDim>*>(shared);
  const int warp = same_in_warp(threadIdx.x / kWarp);
  if (threadIdx.x == 0) {
    const int readers = plan.groups * kGroupWarps;
    stages.of_work.init(readers + 1);
    stages.of_q.init(readers), stages.of_k.init(readers), stages.of_v.init(readers);
    Barrier{shared_address(&stages.values_arrived)}.init(1);
    Barrier::publish();
  }
  if (threadIdx.x == kWarp) {
    matmul::prefetch_map(plan.k), matmul::prefetch_map(plan.q), matmul::prefetch_map(plan.v);
  }
  __syncthreads();
  wait_for_previous_kernel();
  if (plan.parts > 1) let_next_kernel_start();
  if (warp < kGroupWarps) {
    Registers<40>::give();
    if (warp == 0) load_queries_and_keys(plan, stages);
    if (warp == 1) load_values(plan, stages);
  } else {
    Registers<40>::take();
    attend_tiles<T>(plan, stages, warp / kGroupWarps - 1);
  }
}

// A thread folds two columns of a row's parts, which are `pitch` apart.
__global__ void fold_parts(const __grid_constant__ Plan plan, int pitch) {
  constexpr int kAtOnce = 16;
  const Problem& p = plan.problem;
  const Team team(pitch / 2);
  const int64_t number = team.index(), line = number / p.q.tokens;
  const int col = 2 * team.lane;
  char* out = row_address(p.out, 2, line / p.q.heads, line % p.q.heads, number % p.q.tokens);
  wait_for_previous_kernel();
  if (number >= count_rows(p.q) || col >= p.v.dim) return;
  Weights all;
  float2 sums{};
  for (int first = 0; first < plan.parts; first += kAtOnce) {
    Weights weights[kAtOnce];
    float2 parts[kAtOnce]{};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= plan.parts) continue;
      const int64_t part = number * plan.parts + first + i;
      weights[i] = plan.part_weights[part];
      parts[i] = reinterpret_cast<const float2&>(plan.part_sums[part * pitch + col]);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Blend blend = all.fold(weights[i], rate_of(p));
      sums = {blend(sums.x, parts[i].x), blend(sums.y, parts[i].y)};
    }
  }
  const float x = all.normalise(sums.x), y = all.normalise(sums.y);
  reinterpret_cast<uint32_t*>(out)[team.lane] =
      p.dtype == Dtype::kFloat16 ? round_pair<Half>(x, y) : round_pair<Bfloat16>(x, y);
  if (p.log_sums && col == 0) p.log_sums[number] = all.log_sum(rate_of(p));
}

// The parts of each tile: its segments, where whole tiles would leave SMs idle. Tiles of few rows
// have small results, so they are split much more readily.
int count_parts(const Problem& p, int tiles, int groups, int dim, int sms) {
  constexpr int64_t kMostBytes = 256 << 20;
  const int64_t keys = p.k.tokens * int64_t{p.page_table ? p.pages_per_sequence : 1};
  if (keys <= kSegmentKeys || tiles > (groups == 1 ? 8 * sms : sms / 2)) return 1;
  const int64_t segments = ceil_div(keys + (p.origins ? kSegmentKeys - 1 : 0), kSegmentKeys);
  return count_rows(p.q) * segments * dim * 4 <= kMostBytes ? segments : 1;
}

template <typename T, int kDim>
void launch_blocks(const Problem& p, Scratch& scratch, Stream stream) {
  using Shared = Stages<kDim>;
  const int sms = sm_count();
  const int64_t queries = ceil_div(p.q.tokens, p.query_offsets ? max(p.sequences, 1) : 1);
  const int groups = queries * group_of(p) <= kGroupRows ? 1 : 2;
  const Tiling tiling = Tiling::of_queries(p, groups * kGroupRows);
  const int box_keys = p.page_table ? min(p.k.tokens & -p.k.tokens, Shared::kKeys) : Shared::kKeys;
  Plan plan{map_rows(p.q, tiling.pack, tiling.tokens),
            map_rows(p.k, 1, box_keys),
            map_rows(p.v, 1, box_keys),
            p,
            tiling,
            groups,
            box_keys,
            count_parts(p, tiling.count(), groups, kDim, sms)};
  const int works = tiling.count() * plan.parts, blocks = min(works, sms);
  if (plan.parts > 1) {
    const int64_t parts = count_rows(p.q) * plan.parts;
    plan.part_sums = static_cast<float*>(scratch.take(parts * (4 * kDim + sizeof(Weights))));
    plan.part_weights = reinterpret_cast<Weights*>(plan.part_sums + parts * kDim);
  } else if (!Shared::kHoldsFolded) {
    plan.folded = static_cast<float4*>(scratch.take(int64_t{16} * blocks * Shared::kFoldedWords));
  }
  if (groups > 1 && works > blocks) {
    plan.claimed = static_cast<int*>(scratch.take(sizeof(int)));
    check_cuda(cudaMemsetAsync(plan.claimed, 0, sizeof(int), cudaStream_t(stream)));
  }
  const Grid grid{blocks, (1 + groups) * kGroupThreads, stream, /*early=*/true, sizeof(Shared)};
  launch(attend_blocks<T, kDim>, grid, plan);
  if (plan.parts == 1) return;
  Grid folding = team_grid(count_rows(p.q), kDim / 2, stream);
  folding.early = true;
  launch(fold_parts, folding, plan, kDim);
}

}  // namespace

void attend_on_tensor_cores(const Problem& p, Scratch& scratch, Stream stream) {
  matmul::bind_context();
  with_instance(p, [&]<typename T>(T, auto dim) { launch_blocks<T, dim()>(p, scratch, stream); });
}

}  // namespace kg::attention
#endif
