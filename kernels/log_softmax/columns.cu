// The softmax over any axis of a contiguous tensor, in the order of segment.cuh.
//
// A block holds one segment of several rows in registers. A thread takes the same few columns of
// each stripe of its row. Most rows of one segment are read once. The others are summarised here or
// in summaries.cu, and then written by results.cu. Memory bounds float32, and instructions the
// 16-bit types.

#include "../common/held.cuh"
#include "segment.cuh"
#include "softmax.h"

namespace kg::softmax {
namespace {

constexpr int kUsualThreads = 256;

struct Plan {
  Columns columns;
  bool logarithm;
  Summary* of_segments;  // null if the rows are written at once
  bool together;         // in clusters
};

// Calls `f` with the first of each two values of a short row.
template <int kGroup, typename F>
__device__ __forceinline__ void for_each_pair(int length, F f) {
#pragma unroll
  for (int i = 0; i < kGroup; i += 2) {
    if (i >= kGroup / 2 && i >= length) break;
    f(i);
  }
}

template <int kGroup, typename T, bool kStaged>
__device__ __forceinline__ void normalise_short_rows(Held<T, kStaged>& held, const Plan& plan) {
  constexpr int kRows = Held<T, kStaged>::kRows;
#pragma unroll
  for (int first = 0; first < kHeld; first += kGroup) {
    float tops[kRows], terms[kRows][kGroup / 2] = {};
    held.forget(first, kGroup);
    held.template largest<kGroup>(first, tops);
    for_each_pair<kGroup>(plan.columns.length, [&](int i) {
#pragma unroll
      for (int which = 0; which < kRows; ++which) {
        terms[which][i / 2] = fast_exp(held(first + i, which) - tops[which]) +
                              fast_exp(held(first + i + 1, which) - tops[which]);
      }
    });
    const Summary summaries[] = {{tops[0], tree_of_values<kGroup / 2>(terms[0])},
                                 {tops[kRows - 1], tree_of_values<kGroup / 2>(terms[kRows - 1])}};
    with_flag(plan.logarithm, [&]<bool kLogarithm>(std::bool_constant<kLogarithm>) {
      const Result<kLogarithm> results[] = {summaries[0], summaries[1]};
      held.forget(first, kGroup);
      for_each_pair<kGroup>(plan.columns.length, [&](int i) {
#pragma unroll
        for (int n = first + i; n < first + i + 2; ++n)
          held.set(n, [&](int which) { return results[which](held(n, which)); });
      });
    });
  }
}

template <typename T, bool kStaged, int kRows>
__device__ __forceinline__ void summarise(Held<T, kStaged>& held, const Columns& columns, bool want,
                                          Summary (&summaries)[kRows]) {
  float tops[kRows], sums[kRows];
  held.template largest<kHeld>(0, tops);
  held.combine(tops, Max{});
  with_group<kHeld>(columns.group, [&]<int kGroup>(std::integral_constant<int, kGroup>) {
    held.forget();
    float quads[kRows][kGroup / 4];
#pragma unroll
    for (int first = 0; first < kGroup / 4; ++first) {
      float terms[kRows][4] = {};
#pragma unroll
      for (int quad = first; quad < kHeld / 4; quad += kGroup / 4) {
        if (!held.exists(4 * quad)) break;
#pragma unroll
        for (int n = 0; n < 4 * kRows; ++n)
          terms[n / 4][n % 4] += fast_exp(held(4 * quad + n % 4, n / 4) - tops[n / 4]);
      }
#pragma unroll
      for (int which = 0; which < kRows; ++which)
        quads[which][first] = tree_of_values<4>(terms[which]);
    }
#pragma unroll
    for (int which = 0; which < kRows; ++which)
      sums[which] = tree_of_values<kGroup / 4>(quads[which]);
  });
  held.combine(sums, Add{}, want);
#pragma unroll
  for (int which = 0; which < kRows; ++which) summaries[which] = {tops[which], sums[which]};
}

template <typename T, bool kStaged>
__global__ void __launch_bounds__(kMostColumnThreads)
    normalise_columns(const T* x, T* out, const __grid_constant__ Plan plan) {
  constexpr int kRows = Held<T, kStaged>::kRows;
  const Columns& columns = plan.columns;
  Held<T, kStaged> held(columns);
  held.load(x, T(-INFINITY));
  if (columns.is_short) {
    with_group<kLongestShort>(columns.group, [&]<int kGroup>(std::integral_constant<int, kGroup>) {
      normalise_short_rows<kGroup>(held, plan);
    });
    return held.store(out);
  }
  Summary summaries[kRows] = {};
  summarise(held, columns, !plan.of_segments || held.leads(), summaries);
  if (plan.of_segments) {
#pragma unroll
    for (int which = 0; which < kRows; ++which) {
      if (!held.leads() || !held.exists(0, which)) return;
      const auto row = held.row(which);
      const int64_t number = row.slab * columns.whole.after + row.col;
      plan.of_segments[number * columns.parts + row.part] = summaries[which];
    }
    return;
  }
  with_flag(plan.logarithm, [&]<bool kLogarithm>(std::bool_constant<kLogarithm>) {
    const Result<kLogarithm> results[] = {summaries[0], summaries[kRows - 1]};
    held.forget();
#pragma unroll
    for (int n = 0; n < kHeld; ++n) {
      if (n % 4 == 0 && !held.exists(n)) break;
      held.set(n, [&](int which) { return results[which](held(n, which)); });
    }
  });
#if KG_HOPPER
  if (plan.together) cluster_arrive(), cluster_wait();
#endif
  held.store(out);
}

// Two blocks share each 32-byte sector at their border, and that is slow unless they write it at
// about the same time. So they wait for each other, the more of them the narrower each is.
template <typename T>
int blocks_that_write_together(const Columns& columns) {
  if (!KG_HOPPER || columns.tile_bytes || columns.is_short ||
      columns.whole.after * sizeof(T) % 32 == 0)
    return 1;
  return sizeof(T) == 4 && columns.lanes <= kWarp ? 8 : 2;
}

template <typename T>
void launch_columns(const RowsOfSlabs& rows, Summary* of_segments, Stream stream) {
  Plan plan{Columns(rows.shape, kSegmentCols<T>, kStripeCols<T>, rows.dtype, rows.data,
                    of_segments ? nullptr : rows.out, kUsualThreads),
            rows.logarithm, of_segments};
  const auto kernel =
      plan.columns.tile_bytes ? normalise_columns<T, true> : normalise_columns<T, false>;
  Grid grid = plan.columns.grid(stream);
  if (!of_segments) grid.cluster = blocks_that_write_together<T>(plan.columns);
  grid.blocks = round_up(grid.blocks, grid.cluster);
  if (!cluster_fits(kernel, grid)) grid.cluster = 1;
  plan.together = grid.cluster > 1;
  launch(kernel, grid, static_cast<const T*>(rows.data), static_cast<T*>(rows.out), plan);
}

template <typename T>
void run(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  const auto [before, length, after] = rows.shape;
  const int64_t stripes = ceil_div(length, kStripeCols<T>);
  const bool wide = after * sizeof(T) >= 5 * kLineBytes / 8;
  // A block that holds long 16-bit rows is at most 64 bytes wide. Where those are not aligned, two
  // wider passes are quicker.
  const bool is_slow = KG_HOPPER && wide && sizeof(T) == 2 && after % Word<T>::kSize;
  if (stripes <= (is_slow ? 3 : kSegmentStripes)) return launch_columns<T>(rows, nullptr, stream);

  const int64_t count = before * after, segments = ceil_div(stripes, kSegmentStripes);
  Summary* of_rows = static_cast<Summary*>(scratch.take(count * (segments + 1) * sizeof(Summary)));
  Summary* of_segments = of_rows + count;
  if (!wide || !summarise_in_clusters(rows, of_segments, segments, stream))
    launch_columns<T>(rows, of_segments, stream);
  merge_rows(of_segments, of_rows, count, segments, stream);
  write_columns(rows, of_rows, stream);
}

}  // namespace

void normalise(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  with_element(rows.dtype, [&]<typename T>(T) { run<T>(rows, scratch, stream); });
}

}  // namespace kg::softmax
