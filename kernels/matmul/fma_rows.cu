// The float32 product of up to four rows and a transposed B, bound by reading B.
//
// A block takes 32 columns, and a lane one of them. The warps sum different segments at once, each
// through a ring of stages of its own, and the block then adds the segments in order.

#include "../common/async_copy.cuh"
#include "fma.cuh"

namespace kg::matmul {
namespace {

constexpr int kRows = 4, kCols = kWarp, kDepth = 32, kStages = 4, kMostWarps = 8;
constexpr int kPitch = kDepth + 4;  // eight lanes read eight different words' banks
constexpr int kStage = (kCols + kRows) * kPitch, kStepsPerSegment = kSegmentDepth / kDepth;
constexpr int kRingBytes = kStages * kStage * sizeof(float);
constexpr int kSegmentBytes = kRows * kCols * sizeof(float);  // for the sums of one segment

// Starts the copy of kRuns runs of 32 floats. Past `runs` and `length` it writes zeros.
template <int kRuns>
__device__ void start_runs(float* to, const float* from, int64_t stride, int runs, int length) {
  const int lane = threadIdx.x % kWarp, place = lane % 8 * 4;
#pragma unroll
  for (int run = lane / 8; run < kRuns; run += 4) {
    start_copy<16>(to + run * kPitch + place, from + run * stride + place,
                   run < runs && place < length);
  }
}

__global__ void __launch_bounds__(kMostWarps* kWarp) multiply_rows(Product p, TileOrder order) {
  extern __shared__ __align__(128) float shared[];
  let_next_kernel_start();
  const Corner corner = order[blockIdx.x];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const int depth = depth_of_part(p, corner), segments = ceil_div(depth, kSegmentDepth);
  const int rows = p.a.lines, cols = p.b.lines - corner.col;
  const float* a = part_of(p, p.a, corner);
  const float* b = part_of(p, p.b, corner) + corner.col * p.b.line_stride;
  float *ring = shared + warp * kStages * kStage, *segment_sums = shared + warps * kStages * kStage;
  const auto k_of = [&](int step) {
    return (step / kStepsPerSegment * warps + warp) * kSegmentDepth +
           step % kStepsPerSegment * kDepth;
  };
  const auto start = [&](int step) {
    float* stage = ring + step % kStages * kStage;
    if (const int k = k_of(step); k < depth) {
      start_runs<kCols>(stage, b + k, p.b.line_stride, cols, depth - k);
      start_runs<kRows>(stage + kCols * kPitch, a + k, p.a.line_stride, rows, depth - k);
    }
    commit_copies();
  };

  for (int step = 0; step < kStages - 1; ++step) start(step);
  float sums[kRows] = {};
#pragma unroll 1
  for (int step = 0; k_of(step) < depth; ++step) {
    wait_for_copies<kStages - 2>();
    __syncwarp();
    start(step + kStages - 1);
    const float* stage = ring + step % kStages * kStage;
#pragma unroll
    for (int k = 0; k < kDepth; k += 4) {
      const Quad y = load_quad<true>(stage + lane * kPitch + k, 1, 4);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const Quad x = load_quad<true>(stage + (kCols + row) * kPitch + k, 1, 4);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[row] = fmaf(x[i], y[i], sums[row]);
      }
    }
    if ((step + 1) % kStepsPerSegment && k_of(step + 1) < depth) continue;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      segment_sums[(k_of(step) / kSegmentDepth * kRows + row) * kCols + lane] = sums[row];
      sums[row] = 0.0f;
    }
  }

  __syncthreads();
  for (int row = warp; row < rows && lane < cols; row += warps) {
    float total = 0.0f;
    for (int i = 0; i < segments; ++i) total += segment_sums[(i * kRows + row) * kCols + lane];
    with_result_type(p, [&]<typename Out>(Out) {
      Out* out = row_of_result<Out>(p, {corner.result, row}) + corner.col;
      out[lane] = Out(finish<Out>(p, total, bias_of<Out>(p, corner.col + lane)));
    });
  }
}

}  // namespace

// With a short K or few columns, there are too few warps.
bool prefers_rows(const Product& p) {
  return p.a.lines <= kRows && p.a.depth_stride == 1 && p.b.depth_stride == 1 &&
         p.depth >= 3 * kSegmentDepth && p.batch * p.b.lines >= 48 * kCols;
}

void multiply_in_rows(const Product& p, Stream stream) {
  const TileOrder order(p, kRows, kCols);
  const int segments = ceil_div(min(p.depth, int64_t{p.part_depth}), kSegmentDepth);
  const int room = (most_shared_bytes() - segments * kSegmentBytes) / kRingBytes;
  // The fewest warps that finish the segments in as few rounds as the most would.
  const int warps = ceil_div(segments, ceil_div(segments, std::min(room, int{kMostWarps})));
  Grid grid{order.count, warps * kWarp, stream};
  grid.shared_bytes = warps * kRingBytes + segments * kSegmentBytes;
  launch(multiply_rows, grid, p, order);
}

}  // namespace kg::matmul
