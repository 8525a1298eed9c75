// Adds the sums of the parts of K, and scales, rounds and writes the result. Memory bounds it.
//
// A thread adds a group of up to kGroupSize parts in order, in float64, for four neighbouring
// results. While there are several groups, each leaves its sum in the place of its first part, and
// the next level takes those as its parts. A level of one block goes on to the next without another
// launch. Parts that are single segments are added in float32, as a kernel that takes a whole group
// of them does.

#include "../common/quad.cuh"
#include "fma.cuh"

namespace kg::matmul {
namespace {

constexpr int kThreads = 128;

struct Level {
  float* sums;
  int64_t stride;  // from one part to the next
  uint32_t parts, groups, quads_per_row, quads;
  bool of_segments;

  __host__ __device__ Level next() const {
    return {sums,          stride * kGroupSize,
            groups,        uint32_t(ceil_div(groups, kGroupSize)),
            quads_per_row, quads,
            false};
  }
};

// `left` counts the columns from `first` to the row's end.
template <typename Sum>
__device__ Quad add_group(const float* first, int64_t stride, int count, int left) {
  Quad rounded{};
  if (left >= 4) {
    Sum sums[4] = {};
#pragma unroll 8
    for (int part = 0; part < count; ++part) {
      const Quad values = load_quad<true>(first + part * stride, 1, 4);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += values[i];
    }
    return {{float(sums[0]), float(sums[1]), float(sums[2]), float(sums[3])}};
  }
  // A narrow result, as of a dot product, has few threads. So each reads all its parts at once.
#pragma unroll 1
  for (int col = left - 1; col >= 0; --col) {
    float values[kGroupSize];
#pragma unroll
    for (int part = 0; part < kGroupSize; ++part)
      values[part] = first[min(part, count - 1) * stride + col];
    Sum sum = 0;
#pragma unroll
    for (int part = 0; part < kGroupSize; ++part) sum += part < count ? values[part] : 0.0f;
    rounded = {{float(sum), rounded[0], rounded[1]}};
  }
  return rounded;
}

__device__ void add_level(const Product& p, const Level& level, uint32_t group, uint32_t quad) {
  const uint32_t line = quad / level.quads_per_row, col = quad % level.quads_per_row * 4;
  const int count = min(level.parts - group * kGroupSize, uint32_t{kGroupSize});
  const int left = p.b.lines - col;
  float* first = level.sums + int64_t{group} * kGroupSize * level.stride + 4 * quad;
  const Quad rounded = level.of_segments ? add_group<float>(first, level.stride, count, left)
                                         : add_group<double>(first, level.stride, count, left);
  if (level.groups > 1) return store_quad<true>(first, rounded, 4);

  const uint32_t rows = p.a.lines;
  with_element(p.out_dtype, [&]<typename Out>(Out) {
    Out* out = row_of_result<Out>(p, {int(line / rows), int(line % rows)}) + col;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < left) out[i] = Out(finish<Out>(p, rounded[i], bias_of<Out>(p, col + i)));
    }
  });
}

__global__ void __launch_bounds__(kThreads, 4)
    add_groups(const __grid_constant__ Product p, Level level) {
  const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t group = index / level.quads, quad = index % level.quads;
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (;; level = level.next()) {
    if (group < level.groups) add_level(p, level, group, quad);
    if (gridDim.x > 1 || level.groups == 1) return;
    __syncthreads();
  }
}

}  // namespace

Product with_part_sums(Product p, float* sums) {
  p.scale = 1.0f, p.bias = nullptr;
  p.out = sums, p.out_dtype = Dtype::kFloat32;
  p.out_row_stride = round_up(p.b.lines, 4);
  p.out_batch_stride = p.a.lines * p.out_row_stride;
  return p;
}

void add_parts(const Product& p, float* sums, Stream stream) {
  const Product layout = with_part_sums(p, sums);
  Level level{sums, p.batch * layout.out_batch_stride, uint32_t(p.parts)};
  level.quads_per_row = layout.out_row_stride / 4, level.quads = level.stride / 4;
  level.of_segments = p.part_depth == kSegmentDepth;
  level.groups = ceil_div(level.parts, kGroupSize);
  for (;; level = level.next()) {
    const int64_t blocks = ceil_div(int64_t{level.groups} * level.quads, kThreads);
    launch(add_groups, {blocks, kThreads, stream, /*early=*/true}, p, level);
    if (blocks == 1 || level.groups == 1) return;
  }
}

}  // namespace kg::matmul
