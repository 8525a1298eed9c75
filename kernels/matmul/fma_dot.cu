// The float32 product with few results, bound by reading the operands.
//
// A block takes one part of one result. It copies a few whole segments at a time to shared memory,
// and one lane sums each of them while the next few arrive.

#include "../common/runs.cuh"
#include "fma.cuh"

namespace kg::matmul {
namespace {

constexpr int kThreads = kSegmentDepth / 4;
constexpr int kSegments = KG_TENSOR_CORES ? 8 : 4;  // Turing has only 64 KiB
constexpr int kStageDepth = kSegments * kSegmentDepth;

// The segments of A, and those of B. Each starts in another bank.
struct Stage {
  float segments[2][kSegments][kSegmentDepth + 4];
};

// Starts to copy the segments from `line` on, of which `depth` steps exist.
__device__ void start_segments(float (*to)[kSegmentDepth + 4], const float* line, int64_t stride,
                               int depth) {
  if (stride == 1 && depth >= kStageDepth && uintptr_t(line) % 16 == 0) {
#pragma unroll
    for (int segment = 0; segment < kSegments; ++segment) {
      start_copy<16>(to[segment] + 4 * threadIdx.x,
                     line + segment * kSegmentDepth + 4 * threadIdx.x, true);
    }
    return;
  }
#pragma unroll 8
  for (int k = threadIdx.x; k < kStageDepth; k += kThreads) {
    start_copy<4>(to[k / kSegmentDepth] + k % kSegmentDepth, line + k * stride, k < depth);
  }
}

__global__ void __launch_bounds__(kThreads) multiply_dots(Product p, TileOrder order) {
  Stage* stages = reinterpret_cast<Stage*>(dynamic_shared());
  let_next_kernel_start();
  const Corner corner = order[blockIdx.x];
  const int depth = depth_of_part(p, corner), steps = ceil_div(depth, kStageDepth);
  const float* a = part_of(p, p.a, corner) + corner.row * p.a.line_stride;
  const float* b = part_of(p, p.b, corner) + corner.col * p.b.line_stride;

  float total = 0.0f;
#pragma unroll 1
  for (int step = -1; step < steps; ++step) {
    if (const int k = (step + 1) * kStageDepth; k < depth) {
      auto& [of_a, of_b] = stages[(step + 1) % 2].segments;
      start_segments(of_a, a + k * p.a.depth_stride, p.a.depth_stride, depth - k);
      start_segments(of_b, b + k * p.b.depth_stride, p.b.depth_stride, depth - k);
    }
    commit_copies();
    if (step < 0) continue;
    wait_for_copies<1>();
    __syncthreads();
    if (threadIdx.x < kSegments) {
      const auto& [of_a, of_b] = stages[step % 2].segments;
      float sum = 0.0f;
#pragma unroll 16
      for (int k = 0; k < kSegmentDepth; k += 4) {
        const Quad x = load_quad<true>(of_a[threadIdx.x] + k, 1, 4);
        const Quad y = load_quad<true>(of_b[threadIdx.x] + k, 1, 4);
#pragma unroll
        for (int i = 0; i < 4; ++i) sum = fmaf(x[i], y[i], sum);
      }
#pragma unroll
      for (int segment = 0; segment < kSegments; ++segment) {
        total += __shfl_sync((1 << kSegments) - 1, sum, segment);
      }
    }
    __syncthreads();
  }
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
  launch(multiply_dots, {order.count, kThreads, stream, /*early=*/false, 2 * sizeof(Stage)}, p,
         order);
}

}  // namespace kg::matmul
