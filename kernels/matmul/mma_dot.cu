// The 16-bit product with one result for each matrix and a long K. Reading the operands bounds a
// long one, and the chain of multiplies along one part a short one.
//
// A block takes up to eight parts of K at once: one in each row of the multiply's A, and in the
// same column of its B. The diagonal then holds their sums, with the bits that a tile would give
// them. Half of the block copies, so that the other half never pauses between multiplies.

#include "../common/launch.cuh"

#if KG_TENSOR_CORES

#include "../common/async_copy.cuh"
#include "../common/cluster.cuh"
#include "mma_sync.cuh"
#include "tile_order.cuh"
#include "wgmma.cuh"

namespace kg::matmul {
namespace {

constexpr int kParts = 8, kDepth = 512, kStages = 6, kAhead = kStages - 2;
constexpr int kHalf = 4 * kWarp, kLanesOfPart = kHalf / kParts;
// An operand's stage is a run of swizzled tiles, each with one row for each part.
constexpr int kOperandBytes = kDepth / kRowElements * kSwizzleBytes;
constexpr int kStageBytes = 2 * kOperandBytes;

__device__ int place_of(int part, int k) {
  return k / kRowElements * kSwizzleBytes + swizzled(part, k % kRowElements / 8);
}

// Unlike `__syncthreads`, the two halves may reach it from different places.
__device__ void meet() { asm volatile("barrier.sync 1, %0;" ::"n"(2 * kHalf) : "memory"); }

// Copies one part of each operand, of which `depth` steps exist. Zeros follow them.
template <typename T>
__device__ void copy_part(uint8_t* stages, const T* a, const T* b, int part, int depth, int steps) {
  const bool wanted = depth > 0;  // a row without a part changes no other row's sum
#pragma unroll 1
  for (int step = 0; step < steps + kAhead; ++step) {
    if (step >= kAhead) {
      wait_for_copies<kAhead - 1>();
#if KG_HOPPER
      show_writes_to_multiplies();
#endif
      meet();
    }
#pragma unroll
    for (int i = 0; i < 2 * kDepth && step < steps && wanted; i += 8 * kLanesOfPart) {
      const int of_b = i / kDepth, k = i % kDepth + threadIdx.x % kLanesOfPart * 8;
      const int left = depth - step * kDepth - k;
      const T* from = (of_b ? b : a) + step * kDepth + k;
      uint8_t* to =
          stages + step % kStages * kStageBytes + of_b * kOperandBytes + place_of(part, k);
      if (left <= 0 || left >= 8) {
        start_word(shared_address(to), from, left > 0 ? 16 : 0);
      } else {  // memcheck counts a shorter copy as a whole word
#pragma unroll 1
        for (int j = 0; j < 8; ++j) reinterpret_cast<T*>(to)[j] = j < left ? from[j] : T(0.0f);
      }
    }
    commit_copies();
  }
}

// When it returns, the stage before this one is no longer being read.
template <typename T>
__device__ void add_stage(float (&sums)[4], uint32_t stage) {
#if KG_HOPPER
  // With no stride between its groups of eight rows, A's 64 rows repeat the first eight.
  const auto describe = [](uint32_t word) { return uint64_t{1} << 62 | word; };
  begin_multiplies();
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
    const uint32_t a = word_of(stage) + place_of(0, k) / 16;
    start_multiply<T, true, true>(sums, describe(a), describe(a + kOperandBytes / 16), true);
  }
  commit_multiplies();
  wait_for_multiplies<1>();
#else
  const int lane = threadIdx.x;
  if (lane >= kWarp) return;
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
    Fragment both;  // of its four blocks, two are A's and two are B's
    both.read(stage + lane / 16 * kOperandBytes + place_of(lane % kParts, k + (lane & 8)));
    add_product<T>(sums, {{both.pairs[0], 0, both.pairs[1], 0}}, both.pairs + 2);
  }
#endif
}

// A block takes `parts` of them.
template <typename T>
__global__ void __launch_bounds__(2 * kHalf)
    multiply_parts(const __grid_constant__ Product p, TileOrder order, int parts) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t stages[];
  let_next_kernel_start();
  // Element i of the diagonal is sum i % 2 of lane 4 i + i / 2.
  const bool copies = __shfl_sync(kAllLanes, threadIdx.x >= kHalf, 0);
  const int part = copies ? (threadIdx.x - kHalf) / kLanesOfPart : threadIdx.x / 4;
  const uint32_t first = blockIdx.x * parts;
  const bool exists = part < parts && first + part < order.count;
  const Corner corner = order[exists ? first + part : first];
  const int steps = ceil_div(depth_of_part(p, order[first]), kDepth);  // no later part is longer
  if (copies) {
    const auto start = [&](const Operand& x) {
      return static_cast<const T*>(x.data) + corner.matrix * x.batch_stride +
             corner.part * kTensorCorePartDepth;
    };
    return copy_part(stages, start(p.a), start(p.b), part, exists ? depth_of_part(p, corner) : 0,
                     steps);
  }

  float sums[4] = {};
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    meet();
    add_stage<T>(sums, shared_address(stages) + step % kStages * kStageBytes);
  }
#if KG_HOPPER
  wait_for_multiplies<0>();
#endif
  pin(sums);
  if (exists && threadIdx.x % 4 == part / 2) {
    *row_of_result<float>(p, corner) = scaled(p, part % 2 ? sums[1] : sums[0]);
  }
}

}  // namespace

void multiply_parts_of_dots(const Product& p, Stream stream) {
  const TileOrder order(p, 1, 1);
  // Two blocks fit on an SM, but slow each other's multiplies.
  const int at_once = (order.count > kParts * sm_count() ? 2 : 1) * sm_count();
  const int parts = ceil_div(order.count, ceil_div(order.count, kParts * at_once) * at_once);
  Grid grid{ceil_div(order.count, parts), 2 * kHalf, stream};
  grid.shared_bytes = kStages * kStageBytes;
  launch(p.dtype == Dtype::kFloat16 ? multiply_parts<Half> : multiply_parts<Bfloat16>, grid, p,
         order, parts);
}

}  // namespace kg::matmul

#endif
