// Shares out a forward pass on Hopper. Where whole tiles would leave SMs idle, each segment is work
// of its own, and a second kernel folds them in order.

#include "weights.cuh"

#if KG_HOPPER
#include "forward.cuh"

namespace kg::attention {
namespace {

// A block takes a row, and a thread one column of its parts. Bound by the latency of memory, so the
// parts are read 32 at a time, and each lane works out the factors of one.
__global__ void fold_parts(const __grid_constant__ Problem p, const float* part_sums,
                           const Weights* part_weights, int parts) {
  const uint32_t number = blockIdx.x, line = number / p.q.tokens, lane = threadIdx.x % kWarp;
  char* out = row_address(p.out, 2, line / p.q.heads, line % p.q.heads, number % p.q.tokens);
  part_weights += number * parts, part_sums += number * parts * blockDim.x + threadIdx.x;
  const float rate = rate_of(p);
  Weights all;
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < parts; first += kWarp) {
    const Weights own = first + lane < parts ? part_weights[first + lane] : Weights{};
    float sums[kWarp];
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      sums[i] = first + i < parts ? part_sums[(first + i) * blockDim.x] : 0.0f;
    }
    Weights before{fmaxf(all.top, __shfl_up_sync(kAllLanes, own.top, 1))};
    if (lane == 0) before.top = all.top;
#pragma unroll
    for (int apart = 1; apart < kWarp; apart *= 2) {
      before.top = fmaxf(before.top, __shfl_up_sync(kAllLanes, before.top, apart));
    }
    const Blend blends = before.fold(own, rate);
    all.top = __shfl_sync(kAllLanes, before.top, kWarp - 1);
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      const Blend blend{__shfl_sync(kAllLanes, blends.earlier, i),
                        __shfl_sync(kAllLanes, blends.later, i)};
      sum = blend(sum, sums[i]), all.sum = blend(all.sum, __shfl_sync(kAllLanes, own.sum, i));
    }
  }
  if (threadIdx.x >= p.v.dim) return;
  sum = all.normalise(sum);
  reinterpret_cast<uint16_t*>(out)[threadIdx.x] =
      p.dtype == Dtype::kFloat16 ? round_pair<Half>(sum, 0) : round_pair<Bfloat16>(sum, 0);
  if (p.log_sums && threadIdx.x == 0) p.log_sums[number] = all.log_sum(rate);
}

// Tiles of few rows have small results, so they are split much more readily.
bool is_worth_splitting(const Problem& p, int tiles, int rows, int sms) {
  if (rows == kTileRows) return tiles <= sms / 2;
  const bool equal_lengths = !p.mask.data && !p.key_offsets && !p.key_lengths;
  return tiles <= 8 * sms && !(equal_lengths && tiles >= 0.9 * round_up(tiles, sms));
}

int count_parts(const Problem& p, int tiles, int rows, int sms) {
  constexpr int64_t kMostBytes = 256 << 20;
  const int64_t keys = p.k.tokens * int64_t{p.page_table ? p.pages_per_sequence : 1};
  if (keys <= kSegmentKeys || !is_worth_splitting(p, tiles, rows, sms)) return 1;
  const int64_t segments = ceil_div(keys + (p.origins ? kSegmentKeys - 1 : 0), kSegmentKeys);
  return count_rows(p.q) * segments * padded_dim(p) * 4 <= kMostBytes ? segments : 1;
}

}  // namespace

void attend_on_tensor_cores(const Problem& p, Scratch& scratch, Stream stream) {
  matmul::bind_context();
  const int sms = sm_count(), dim = padded_dim(p), keys = block_keys(dim);
  const int64_t usual = usual_queries(p) * group_of(p);
  const int rows = usual <= kDecodeRows  ? kDecodeRows
                   : usual <= kGroupRows ? kGroupRows
                                         : kTileRows;
  const Tiling tiling = Tiling::of_queries(p, rows);
  const int box_keys = p.page_table ? min(p.k.tokens & -p.k.tokens, keys) : keys;
  Plan plan{.q = map_rows(p.q, tiling.pack, tiling.tokens),
            .k = map_rows(p.k, 1, box_keys),
            .v = map_rows(p.v, 1, box_keys),
            .problem = p,
            .tiling = tiling,
            .rows = rows,
            .box_keys = box_keys,
            .parts = count_parts(p, tiling.count(), rows, sms)};
  const int works = tiling.count() * plan.parts, blocks = min(works, sms);
  if (plan.parts > 1) {
    const int64_t parts = count_rows(p.q) * plan.parts;
    plan.part_sums = static_cast<float*>(scratch.take(parts * (4 * dim + sizeof(Weights))));
    plan.part_weights = reinterpret_cast<Weights*>(plan.part_sums + parts * dim);
  }
  if (rows == kTileRows && works > blocks) {
    plan.claimed = static_cast<int*>(scratch.take(sizeof(int)));
    check_cuda(cudaMemsetAsync(plan.claimed, 0, sizeof(int), cudaStream_t(stream)));
  }
  rows == kDecodeRows ? launch_decode(plan, blocks, stream)
                      : launch_prefill(plan, blocks, scratch, stream);
  if (plan.parts == 1) return;
  launch(fold_parts, {count_rows(p.q), dim, stream}, p, plan.part_sums, plan.part_weights,
         plan.parts);
}

}  // namespace kg::attention
#endif
