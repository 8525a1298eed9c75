// The float32 product with few results, bound by reading the operands.
//
// A warp takes one part of one result, and each of its lanes one segment. The warp copies the
// segments to shared memory together, so that neighbouring lanes read neighbouring addresses.

#include "../common/async_copy.cuh"
#include "fma.cuh"

namespace kg::matmul {
namespace {

static_assert(kGroupSize == kWarp, "a lane sums each segment of a part");

constexpr int kDepth = 64, kStages = 2;
constexpr int kPitch = kDepth + 4;  // eight lanes read eight different words' banks

// Starts the copy of steps `k` to `k + kDepth` of each segment, kWidth floats at a time.
template <int kWidth>
__device__ void start_segments(float* tile, const float* line, int64_t stride, int k, int depth) {
  constexpr int kAcross = kDepth / kWidth;
#pragma unroll 8
  for (int i = 0; i < kAcross; ++i) {
    const unsigned place = i * kWarp + threadIdx.x % kWarp;
    const int segment = place / kAcross, step = place % kAcross * kWidth;
    const int at = segment * kSegmentDepth + k + step;
    start_copy<4 * kWidth>(tile + segment * kPitch + step, line + at * stride, at < depth);
  }
}

__global__ void __launch_bounds__(kWarp) multiply_dots(Product p, TileOrder order) {
  alignas(128) __shared__ float tiles[kStages][2][kWarp * kPitch];
  let_next_kernel_start();
  const Corner corner = order[blockIdx.x];
  const int depth = depth_of_part(p, corner), steps = ceil_div(min(depth, kSegmentDepth), kDepth);
  const float* a = part_of(p, p.a, corner) + corner.row * p.a.line_stride;
  const float* b = part_of(p, p.b, corner) + corner.col * p.b.line_stride;
  const auto in_words = [](const float* line, int64_t stride) {
    return stride == 1 && is_aligned(line);
  };
  // The steps after the last whole word are added at the end, by the lane whose segment has them.
  const int whole = depth / 4 * 4, left = threadIdx.x == whole / kSegmentDepth ? depth - whole : 0;
  const Quad last_a = load_quad<false>(a + whole * p.a.depth_stride, p.a.depth_stride, left);
  const Quad last_b = load_quad<false>(b + whole * p.b.depth_stride, p.b.depth_stride, left);
  const auto start = [&](float* tile, const float* line, int64_t stride, int k) {
    in_words(line, stride) ? start_segments<4>(tile, line, 1, k, whole)
                           : start_segments<1>(tile, line, stride, k, whole);
  };

  float sum = 0.0f;
#pragma unroll 1
  for (int step = 1 - kStages; step < steps; ++step) {
    if (const int ahead = step + kStages - 1; ahead < steps) {
      start(tiles[ahead % kStages][0], a, p.a.depth_stride, ahead * kDepth);
      start(tiles[ahead % kStages][1], b, p.b.depth_stride, ahead * kDepth);
    }
    commit_copies();
    if (step < 0) continue;
    wait_for_copies<kStages - 1>();
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kDepth; k += 4) {
      const Quad x = load_quad<true>(tiles[step % kStages][0] + threadIdx.x * kPitch + k, 1, 4);
      const Quad y = load_quad<true>(tiles[step % kStages][1] + threadIdx.x * kPitch + k, 1, 4);
#pragma unroll
      for (int i = 0; i < 4; ++i) sum = fmaf(x[i], y[i], sum);
    }
    __syncwarp();
  }

#pragma unroll
  for (int i = 0; i < 3; ++i) sum = fmaf(last_a[i], last_b[i], sum);

  float total = 0.0f;
#pragma unroll
  for (int segment = 0; segment < kWarp; ++segment) total += __shfl_sync(kAllLanes, sum, segment);
  if (threadIdx.x != 0) return;
  with_result_type(p, [&]<typename Out>(Out) {
    const float value = finish<Out>(p, total, bias_of<Out>(p, corner.col));
    row_of_result<Out>(p, corner)[corner.col] = Out(value);
  });
}

}  // namespace

bool prefers_dots(const Product& p) {
  return p.depth >= 8 * kSegmentDepth && p.a.lines * p.b.lines <= 8;
}

void multiply_in_dots(const Product& p, Stream stream) {
  const TileOrder order(p, 1, 1);
  launch(multiply_dots, {order.count, kWarp, stream}, p, order);
}

}  // namespace kg::matmul
