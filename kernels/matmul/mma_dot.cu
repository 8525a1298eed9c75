// The 16-bit product with one result for each matrix and a long K, bound by reading the operands.
//
// A warp takes four parts of K at once: one in each row of the multiply's A, and in the same column
// of its B. The diagonal then holds their sums, with the bits that a tile would give them.

#include "../common/launch.cuh"

#if KG_TENSOR_CORES

#include "../common/async_copy.cuh"
#include "../common/cluster.cuh"
#include "mma_sync.cuh"
#include "tile_order.cuh"

namespace kg::matmul {
namespace {

constexpr int kParts = 4, kDepth = 256, kStages = 6;
constexpr int kPitch = 2 * kDepth + 16;  // bytes, so that the parts start in different banks
constexpr int kOperandBytes = kParts * kPitch, kStageBytes = 2 * kOperandBytes;

template <typename T>
__global__ void __launch_bounds__(kWarp)
    multiply_parts(const __grid_constant__ Product p, TileOrder order) {
  alignas(128) __shared__ uint8_t stages[kStages * kStageBytes];
  let_next_kernel_start();
  // Eight lanes copy each part. Parts past the last one repeat it.
  const int lane = threadIdx.x, own = lane / 8, place = lane % 8 * 8;
  const uint32_t index = blockIdx.x * kParts + own, first = shared_address(stages);
  const Corner corner = order[min(index, order.count - 1)];
  const int depth = depth_of_part(p, corner);
  const int steps = ceil_div(across_lanes(depth, Max{}), kDepth);
  const auto part = [&](int of_b) {
    const Operand& x = of_b ? p.b : p.a;
    return static_cast<const T*>(x.data) + corner.matrix * x.batch_stride +
           corner.part * kTensorCorePartDepth;
  };
  const auto start = [&](int step) {
    const int k = step * kDepth + place;
    uint32_t to = first + step % kStages * kStageBytes + own * kPitch + 2 * place;
#pragma unroll
    for (int of_b = 0; of_b < 2; ++of_b, to += kOperandBytes) {
      const T* from = part(of_b) + k;
#pragma unroll
      for (int i = 0; i < kDepth; i += 64) {
        start_word(to + 2 * i, from + i, k + i + 8 <= depth ? 16 : 0);
      }
    }
    commit_copies();
  };
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) start(step);

  // After the whole words, each lane reads one step: memcheck counts a shorter copy as a word.
  const int last = depth / 8 * 8 + lane % 8, last_step = last < depth ? last / kDepth : -1;
  T* last_place =
      reinterpret_cast<T*>(stages + last / kDepth % kStages * kStageBytes + own * kPitch);
  T of_last[2] = {};
  if (last < depth) of_last[0] = part(0)[last], of_last[1] = part(1)[last];
  last_place += last % kDepth;

  // Of the four blocks that a read gives, two are A's and two are B's.
  const uint32_t row = first + lane / 16 * kOperandBytes + lane % kParts * kPitch + own % 2 * 16;
  float sums[4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<kStages - 2>();
    __syncwarp();
    if (step == last_step) last_place[0] = of_last[0], last_place[kOperandBytes / 2] = of_last[1];
    __syncwarp();
#pragma unroll
    for (int group = 0; group < kDepth / 16; ++group) {
      Fragment both;
      both.read(row + step % kStages * kStageBytes + 32 * group);
      add_product<T>(sums, {{both.pairs[0], 0, both.pairs[1], 0}}, both.pairs + 2);
    }
    start(step + kStages - 1);
  }
  wait_for_copies<0>();
  // Element i of the diagonal is sum i % 2 of lane 4 i + i / 2.
  const float sum = __shfl_sync(kAllLanes, lane / 4 % 2 ? sums[1] : sums[0], 4 * own + own / 2);
  if (place == 0 && index < order.count) *row_of_result<float>(p, corner) = scaled(p, sum);
}

}  // namespace

void multiply_parts_of_dots(const Product& p, Stream stream) {
  const TileOrder order(p, 1, 1);
  launch(p.dtype == Dtype::kFloat16 ? multiply_parts<Half> : multiply_parts<Bfloat16>,
         {ceil_div(order.count, kParts), kWarp, stream}, p, order);
}

}  // namespace kg::matmul

#endif
