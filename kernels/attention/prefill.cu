// The forward pass on Hopper for tiles of many rows, in the order of forward.cuh: one persistent
// block on each SM.
//
// One or two warpgroups have 64 rows each. A warpgroup takes the exponentials of one block while
// the tensor cores add the values of the block before. Bound by the tensor cores.

#include "weights.cuh"

#if KG_HOPPER
#include "loads.cuh"

namespace kg::attention {
namespace {

template <int kDim>
struct Shared : Stages<kDim, kTileRows, (kDim > 64 ? 2 : 4)> {
  // The sums of the segments so far, as words of each multiplying thread.
  static constexpr int kFoldedWords = kTileRows * kDim / 4;
  static constexpr bool kHoldsFolded = kDim <= 128;

  float4 folded[kHoldsFolded ? kFoldedWords : 1];
};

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
      blends[r] = weights[r].fold(of_whole_row(segment[r]), rate);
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
  const int row = own_row() + 8 * r;
  const bool exists = row < work.rows, leads = exists && own_col() == 0;
  const auto [number, out] = work.find_row(plan, row);
  if (plan.parts == 1) {
    store_row<T>(sums, r, out, exists ? p.v.dim : 0,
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
__device__ __forceinline__ void attend_tiles(const Plan& plan, Shared<kDim>& stages, int group) {
  constexpr int kKeys = Shared<kDim>::kKeys;
  const Problem& p = plan.problem;
  const float rate = rate_of(p);
  const uint32_t q = shared_address(stages.q) + group * kGroupRows * kRowBytes;
  const Turns turns{group, plan.rows > kGroupRows};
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
      keys.release_as_warp();
      if (key == last_key) queries.release_as_warp();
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
        values.release_as_warp();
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
      values.release_as_warp();
    }
    folded.add(sums, weights, rate);
    write_row<T>(plan, work, sums, 0, folded.weights[0]);
    write_row<T>(plan, work, sums, 1, folded.weights[1]);
  }
  turns.end();
}

template <typename T, int kDim>
__global__ void __launch_bounds__(kBlockThreads, 1)
    prefill_tiles(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(matmul::kSwizzleBytes) uint8_t shared[];
  auto& stages = *reinterpret_cast<Shared<kDim>*>(shared);
  const int warp = same_in_warp(threadIdx.x / kWarp);
  stages.prepare(plan, plan.rows / 16, plan.rows / 16);
  if (warp < kGroupWarps) {
    Registers<40>::give();
    if (warp == 0) load_queries_and_keys(plan, stages);
    if (warp == 1) load_values(plan, stages);
  } else {
    Registers<40>::take();
    attend_tiles<T>(plan, stages, warp / kGroupWarps - 1);
  }
}

}  // namespace

void launch_prefill(Plan& plan, int blocks, Scratch& scratch, Stream stream) {
  with_instance(plan.problem, [&]<typename T, int kDim>(T, std::integral_constant<int, kDim>) {
    if (!Shared<kDim>::kHoldsFolded && plan.parts == 1) {
      const int64_t words = int64_t{blocks} * Shared<kDim>::kFoldedWords;
      plan.folded = static_cast<float4*>(scratch.take(words * sizeof(float4)));
    }
    const int threads = (1 + plan.rows / kGroupRows) * kGroupThreads;
    const Grid grid{blocks, threads, stream, /*early=*/true, sizeof(Shared<kDim>)};
    launch(prefill_tiles<T, kDim>, grid, plan);
  });
}

}  // namespace kg::attention
#endif
