// The sum along the middle axis of a contiguous tensor, where its rows are short or cannot be read
// in whole words. A thread adds 32 values of a row, and a block the row or a part of it. Reading
// bounds float32, and instructions the 16-bit types.

#include "../common/held.cuh"
#include "level.cuh"

namespace kg::mean {
namespace {

constexpr int kUsualThreads = 256, kLongestWhole = 16 * kHeld, kPartLength = 4 * kHeld;

// Adding zero turns -0 into 0, as the other kernels do.
template <int kCount, typename Held>
__device__ float sum_of(const Held& held, int first, int which) {
  float values[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = held(first + i, which);
  return 0.0f + tree_of_values<kCount>(values);
}

template <typename T, bool kStaged>
__global__ void __launch_bounds__(kMostColumnThreads)
    sum_columns(const __grid_constant__ Reduction r, const __grid_constant__ Columns columns,
                float* subtrees) {
  constexpr int kRows = Held<T, kStaged>::kRows;
  let_next_kernel_start();
  Held<T, kStaged> held(columns);
  wait_for_previous_kernel();
  held.load(static_cast<const T*>(r.data), T(0.0f));
  const auto number = [&](int which) {
    const auto row = held.row(which);
    return (row.slab * columns.parts + row.part) * columns.whole.after + row.col;
  };
  if (columns.is_short) {
    const int64_t numbers[] = {number(0), number(kRows - 1)};
    return with_group<kLongestShort>(
        columns.group, [&]<int kGroup>(std::integral_constant<int, kGroup>) {
          with_element(r.out_dtype, [&]<typename Out>(Out) {
#pragma unroll
            for (int n = 0; n < kHeld / kGroup * kRows; ++n) {
              const int group = n / kRows, which = n % kRows;
              if (!held.exists(group * kGroup, which)) continue;
              static_cast<Out*>(r.out)[numbers[which] + group * columns.apart] =
                  Out(sum_of<kGroup>(held, group * kGroup, which) / r.divisor);
            }
          });
        });
  }
  float sums[kRows];
#pragma unroll
  for (int which = 0; which < kRows; ++which) sums[which] = sum_of<kHeld>(held, 0, which);
  held.combine(sums, Add{}, held.leads());
#pragma unroll
  for (int which = 0; which < kRows; ++which) {
    if (!held.leads() || !held.exists(0, which)) return;
    subtrees ? void(subtrees[number(which)] = sums[which])
             : write_mean(r, number(which), sums[which]);
  }
}

}  // namespace

int64_t sum_level_in_columns(Reduction& r, bool early, Scratch& scratch, Stream stream) {
  const Slabs whole{r.count / r.stride, r.length, r.stride};
  const int most = r.length <= kLongestWhole ? kLongestWhole : kPartLength;
  const Columns columns(whole, most, most, r.dtype, r.data, nullptr, kUsualThreads);
  float* subtrees = columns.parts > 1
                        ? static_cast<float*>(scratch.take(columns.count * sizeof(float)))
                        : nullptr;
  Grid grid = columns.grid(stream);
  grid.early = early;
  with_element(r.dtype, [&]<typename T>(T) {
    launch(columns.tile_bytes ? sum_columns<T, true> : sum_columns<T, false>, grid, r, columns,
           subtrees);
  });
  r.data = subtrees, r.dtype = Dtype::kFloat32, r.length = columns.parts;
  r.kept = {};
  r.kept.push(whole.before, r.length * whole.after), r.kept.push(whole.after, 1);
  return columns.parts;
}

}  // namespace kg::mean
