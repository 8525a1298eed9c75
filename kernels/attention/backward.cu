// The backward pass on Hopper. With P the shares of the forward pass, and dS = P (dO Vᵀ - out·dO):
//
//   dV = Pᵀ dO      dK = scale dSᵀ Q      dQ = scale dS K
//
// A block keeps 128 rows of K and V while Q and dO pass, or 128 of Q and dO while K and V pass. So
// each gradient has one writer and one order, at the price of seven products instead of five. Bound
// by the tensor cores.

#include "weights.cuh"

#if KG_HOPPER
#include "hopper.cuh"

namespace kg::attention {
namespace {

struct Plan {
  CUtensorMap q, grad, k, v;
  Problem problem;
  Gradients gradients;
  const QueryFacts* facts;
  Tiling queries, keys;
};

template <int kDim>
constexpr int kBoxRows = kDim > 128 ? 32 : 64;

// Registers hold only 128 columns of both dK and dV. Wider heads take two blocks.
template <int kDim>
constexpr int kKeyParts = kDim > 128 ? 2 : 1;

template <int kDim, bool kKeepsKeys>
struct Stages {
  static constexpr int kRows = kKeepsKeys || kDim > 128 ? kBoxRows<kDim> : 128;
  static constexpr int kCount = kRows == 64 ? 4 : 2;

  // What is known of a stage's rows. The arrays describe queries.
  struct Step {
    float log_sums[kRows], means[kRows];
    Span spans[kRows];
    int first, head;
    bool needs_mask, is_past_end;
  };

  uint8_t kept[2][2 * kTileRows * kDim], passing[kCount][2][2 * kRows * kDim];
  Step steps[kCount];
  RingBarriers<1> of_kept;
  RingBarriers<kCount> of_passing;
  uint64_t uncleared;
};

// The rows that a block keeps.
struct Kept {
  Tile tile;
  Sequence sequence;
  int rows, col;
};

// Loads kRows rows of two tensors. The whole warp calls it, after its writes to the stage.
template <int kDim, int kRows>
__device__ void load_pair(const CUtensorMap& a, const CUtensorMap& b, Run run, int head, int token,
                          uint8_t (&to)[2][2 * kRows * kDim], Barrier full) {
  expect_load(full, sizeof(to));
  if (!elect_one()) return;
#pragma unroll 1
  for (int row = 0; row < kRows; row += kBoxRows<kDim>) {
    const int at = run.start + token + row;
    load_rows<kDim, kRows>(a, run.batch, head, at, shared_address(to[0]) + row * kRowBytes, full);
    load_rows<kDim, kRows>(b, run.batch, head, at, shared_address(to[1]) + row * kRowBytes, full);
  }
}

// The loading warp's place in the ring of passing rows.
template <int kDim, bool kKeepsKeys>
struct Loader {
  using Shared = Stages<kDim, kKeepsKeys>;
  Shared& stages;
  Ring<Shared::kCount> ring{stages.of_passing};
  RowClearing clearing{{shared_address(&stages.uncleared)}};

  // Fills the next stage. `tokens` is the tensors' length, past which TMA itself gives zeros.
  __device__ __forceinline__ void pass(const CUtensorMap& a, const CUtensorMap& b, int tokens,
                                       Run run, int head, int first) {
    auto& to = stages.passing[ring.stage()];
    const int end = run.length - first;
    const bool clears = end < Shared::kRows && run.start + run.length < tokens;
    load_pair<kDim, Shared::kRows>(a, b, run, head, first, to,
                                   clears ? clearing.arrived : ring.full());
    if (clears) clearing.keep<Shared::kRows, sizeof(to)>(to, 0, end, ring.full());
    ++ring.count;
  }
};

__device__ QueryFacts facts_of(const Plan& plan, const Run& queries, int head, int query) {
  if (query >= queries.length) return {};
  return plan.facts[row_number(plan.problem.q, queries.batch, head, queries.start + query)];
}

template <int kDim>
__device__ __forceinline__ void pass_keys(const Plan& plan, Loader<kDim, false>& loader,
                                          const Kept& kept) {
  auto& [stages, ring, clearing] = loader;
  const auto& [tile, s, rows, col] = kept;
  load_pair<kDim, kTileRows>(plan.q, plan.grad, s.queries, tile.head, tile.token, stages.kept,
                             Ring(stages.of_kept).full());
  Reach reach;
#pragma unroll
  for (int row = 0; row < kTileRows; row += kWarp) {
    reach.add(facts_of(plan, s.queries, tile.head, tile.token + row + threadIdx.x).span);
  }
  reach.across_warp();
  const int head = tile.head / group_of(plan.problem);
#pragma unroll 1
  for (int first = reach.first; first < reach.end; first += stages.kRows) {
    ring.wait_until_empty();
    auto& step = stages.steps[ring.stage()];
    if (threadIdx.x == 0) step.first = first, step.is_past_end = false;
    loader.pass(plan.k, plan.v, plan.problem.k.tokens, s.keys, head, first);
  }
}

template <int kDim>
__device__ __forceinline__ void pass_queries(const Plan& plan, Loader<kDim, true>& loader,
                                             const Kept& kept) {
  constexpr int kRows = Stages<kDim, true>::kRows;
  auto& [stages, ring, clearing] = loader;
  const auto& [tile, s, rows, col] = kept;
  load_pair<kDim, kTileRows>(plan.k, plan.v, s.keys, tile.head, tile.token, stages.kept,
                             Ring(stages.of_kept).full());
  const int group = group_of(plan.problem), end = tile.token + kTileRows;
  const int2 seeing = s.queries_seeing(plan.problem, tile.token, end);
#pragma unroll 1
  for (int first = seeing.x; first < seeing.y; first += kRows) {
#pragma unroll 1
    for (int head = tile.head * group; head < (tile.head + 1) * group; ++head) {
      QueryFacts facts[kRows / kWarp];
      bool some = false, all = true;
#pragma unroll
      for (int i = 0; i < kRows / kWarp; ++i) {
        facts[i] = facts_of(plan, s.queries, head, first + i * kWarp + threadIdx.x);
        some |= facts[i].span.meets(tile.token, end);
        all &= Unmasked(facts[i].span).covers(tile.token, kTileRows);
      }
      if (!__any_sync(kAllLanes, some)) continue;
      all = __all_sync(kAllLanes, all);
      ring.wait_until_empty();
      auto& step = stages.steps[ring.stage()];
#pragma unroll
      for (int i = 0; i < kRows / kWarp; ++i) {
        const int row = i * kWarp + threadIdx.x;
        step.log_sums[row] = facts[i].log_sum, step.means[row] = facts[i].mean;
        step.spans[row] = facts[i].span;
      }
      if (threadIdx.x == 0) {
        step.first = first, step.head = head, step.needs_mask = !all, step.is_past_end = false;
      }
      loader.pass(plan.q, plan.grad, plan.problem.q.tokens, s.queries, head, first);
    }
  }
}

// Masks scores whose rows are keys, and whose columns are the queries of a step.
template <typename T, int N, typename Step>
__device__ __forceinline__ void mask_transposed(const Problem& p, float (&scores)[N],
                                                const Kept& kept, const Step& step) {
  const int first_key = kept.tile.token + own_row();
  uint32_t uneven = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Span span = step.spans[own_col() + i / 4 * 8 + i % 2];
    const int key = first_key + i / 2 % 2 * 8;
    const bool seen = span.holds(key);
    if (!seen) scores[i] = -INFINITY;
    uneven |= uint32_t{seen && span.is_uneven()} << i;
  }
  if (!uneven) return;
  const auto apply = [&]<typename E>(E) {
    const E* row = mask_row<E>(p.mask, kept.tile.sequence, step.head, step.first + own_col());
    row += first_key;
#pragma unroll
    for (int i = 0; i < N / 2; row += (i++ % 2 ? 7 : 1) * p.mask.query_stride) {
      pin_address(row);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        float& score = scores[place(r, i)];
        if (uneven >> place(r, i) & 1) score = with_mask(p, score, __ldg(row + 8 * r));
      }
    }
  };
  p.mask.additive ? apply(T{}) : apply(uint8_t{});
}

// Rows past the run's length are keys that are not in use, and whose sums may be NaN.
template <typename T, int N>
__device__ __forceinline__ void write_gradient(const Heads& x, Run run, const Kept& kept,
                                               const float (&sums)[N], float scale) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int row = own_row() + 8 * r, token = run.start + kept.tile.token + row;
    const bool used = kept.tile.token + row < run.length;
    store_row<T>(sums, r, row_address(x, 2, run.batch, kept.tile.head, token) + 2 * kept.col,
                 row < kept.rows ? x.dim - kept.col : 0,
                 [&](float sum) { return used ? sum * scale : 0; });
  }
}

template <typename T, int kDim, bool kKeepsKeys>
__device__ __forceinline__ void sum_gradients(const Plan& plan, Stages<kDim, kKeepsKeys>& stages,
                                              const Kept& kept, int group) {
  constexpr int kRows = Stages<kDim, kKeepsKeys>::kRows;
  constexpr int kCols = kKeepsKeys ? kDim / kKeyParts<kDim> : kDim;
  const Problem& p = plan.problem;
  const Tile& tile = kept.tile;
  const float rate = rate_of(p);
  const uint32_t own = shared_address(stages.kept) + group * kGroupRows * kRowBytes;
  QueryFacts rows[2];
  if constexpr (!kKeepsKeys) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      rows[r] = facts_of(plan, kept.sequence.queries, tile.head, tile.token + own_row() + 8 * r);
    }
  }
  const Unmasked unmasked = Unmasked::in_warp(rows[0].span, rows[1].span);
  float sums[kCols / 2], of_values[kKeepsKeys ? kCols / 2 : 1];
  clear(sums), clear(of_values);
  Ring(stages.of_kept).wait_until_full();
#pragma unroll 1
  for (Ring ring(stages.of_passing);; ring.release()) {
    ring.wait_until_full();
    const auto& step = stages.steps[ring.stage()];
    if (same_in_warp(step.is_past_end)) break;
    const uint32_t first = shared_address(stages.passing[ring.stage()]);
    const uint32_t second = first + sizeof(stages.passing[0][0]);
    float shares[kRows / 2], slopes[kRows / 2];
    begin_multiplies();
    start_scores<T, kDim>(shares, own, first);
    commit_multiplies();
    start_scores<T, kDim>(slopes, own + sizeof(stages.kept[0]), second);
    commit_multiplies();
    wait_for_multiplies<1>();
    pin(shares);
    if constexpr (kKeepsKeys) {
      if (step.needs_mask) mask_transposed<T>(p, shares, kept, step);
    } else if (!unmasked.covers(step.first, kRows)) {
      mask_scores<T>(p, shares, {rows[0].span, rows[1].span}, step.first,
                     [&](int row) { return Tile{tile.sequence, tile.head, tile.token + row}; });
    }
    __syncwarp();
    const auto facts = [&](int i) {
      const int col = own_col() + i / 4 * 8 + i % 2;
      return kKeepsKeys ? QueryFacts{step.log_sums[col], step.means[col]} : rows[i / 2 % 2];
    };
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) shares[i] = facts(i).share(shares[i], rate);
    pin(shares);
    ring.wait_until_full();  // returns at once, but keeps ptxas from moving the next wait up
    wait_for_multiplies<0>();
    pin(slopes);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) slopes[i] = shares[i] * (slopes[i] - facts(i).mean);
    uint32_t rounded_slopes[kRows / 4], rounded_shares[kRows / 4];
    round_all<T>(rounded_slopes, slopes);
    if constexpr (kKeepsKeys) round_all<T>(rounded_shares, shares);
    const uint32_t panels = 2 * kRows * kept.col;
    begin_multiplies();
    start_sums<T>(sums, rounded_slopes, first + panels);
    if constexpr (kKeepsKeys) start_sums<T>(of_values, rounded_shares, second + panels);
    commit_multiplies();
    wait_for_multiplies<0>();
    pin(sums), pin(of_values);
  }
  const Gradients& g = plan.gradients;
  if constexpr (kKeepsKeys) {
    write_gradient<T>(g.k, kept.sequence.keys, kept, sums, p.scale);
    write_gradient<T>(g.v, kept.sequence.keys, kept, of_values, 1);
  } else {
    write_gradient<T>(g.q, kept.sequence.queries, kept, sums, p.scale);
  }
}

template <int kDim, bool kKeepsKeys>
__device__ __forceinline__ void load_all(const Plan& plan, Stages<kDim, kKeepsKeys>& stages,
                                         const Kept& kept) {
  Loader<kDim, kKeepsKeys> loader{stages};
  if constexpr (kKeepsKeys) {
    pass_queries(plan, loader, kept);
  } else {
    pass_keys(plan, loader, kept);
  }
  auto& ring = loader.ring;
  ring.wait_until_empty();
  if (threadIdx.x == 0) stages.steps[ring.stage()].is_past_end = true;
  arrive(ring.full());
}

// The tiles of keys come first, since they take longer.
template <typename T, int kDim>
__global__ void __launch_bounds__(kBlockThreads, 1)
    differentiate_tiles(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(matmul::kSwizzleBytes) uint8_t shared[];
  const Problem& p = plan.problem;
  const int warp = same_in_warp(threadIdx.x / kWarp);
  const int index = blockIdx.x - plan.keys.count() * kKeyParts<kDim>;
  const bool keeps_keys = index < 0;
  const Tiling& tiling = keeps_keys ? plan.keys : plan.queries;
  const Heads& x = keeps_keys ? p.k : p.q;
  const int* offsets = keeps_keys ? p.key_offsets : p.query_offsets;
  const Tile tile =
      tiling.find(p, x, offsets, keeps_keys ? blockIdx.x / kKeyParts<kDim> : index, !keeps_keys);
  const Kept kept{tile, Sequence(p, tile.sequence),
                  tiling.rows_of(tile, run_of(p, x, offsets, tile.sequence).length),
                  keeps_keys ? int(blockIdx.x % kKeyParts<kDim>) * 128 : 0};
  if (!kept.rows) return;
  const auto with_stages = [&](auto f) {
    keeps_keys ? f(*reinterpret_cast<Stages<kDim, true>*>(shared))
               : f(*reinterpret_cast<Stages<kDim, false>*>(shared));
  };
  if (threadIdx.x == 0) {
    with_stages([](auto& stages) {
      stages.of_kept.init(1), stages.of_passing.init(2 * kGroupThreads);
      Barrier{shared_address(&stages.uncleared)}.init(kWarp);
    });
    Barrier::publish();
  }
  __syncthreads();
  if (warp < kGroupWarps) {
    Registers<40>::give();
    if (warp == 0) with_stages([&](auto& stages) { load_all(plan, stages, kept); });
  } else {
    Registers<40>::take();
    const int group = warp / kGroupWarps - 1;
    with_stages([&](auto& stages) { sum_gradients<T>(plan, stages, kept, group); });
  }
}

}  // namespace

void differentiate_on_tensor_cores(const Problem& p, const Gradients& g, const QueryFacts* facts,
                                   Stream stream) {
  matmul::bind_context();
  const Tiling queries(p, p.q, p.query_offsets, 1, kTileRows);
  const Tiling keys(p, p.k, p.key_offsets, 1, kTileRows);
  with_instance(p, [&]<typename T, int kDim>(T, std::integral_constant<int, kDim>) {
    const auto map = [](const Heads& x) { return map_rows(x, 1, kBoxRows<kDim>); };
    Grid grid{int64_t{keys.count()} * kKeyParts<kDim> + queries.count(), kBlockThreads, stream};
    grid.shared_bytes = max(sizeof(Stages<kDim, true>), sizeof(Stages<kDim, false>));
    launch(differentiate_tiles<T, kDim>, grid,
           Plan{map(p.q), map(g.out), map(p.k), map(p.v), p, g, facts, queries, keys});
  });
}

}  // namespace kg::attention
#endif
