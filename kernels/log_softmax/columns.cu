// The softmax over any axis of a contiguous tensor, in the order of segment.cuh.
//
// A block holds one segment of several rows in registers. A thread takes the same few columns of
// each stripe of its row. A row of one segment is read once, and a longer one twice. Memory bounds
// float32, and instructions the 16-bit types.

#include "../common/held.cuh"
#include "segment.cuh"
#include "softmax.h"

namespace kg::softmax {
namespace {

constexpr int kUsualThreads = 256;

struct Plan {
  Columns columns;
  bool logarithm;
  Pass pass;
  Summary *of_segments, *of_rows;
  bool together;  // in clusters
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
  // The second pass starts with what the first left in L2.
  Held<T, kStaged> held(columns,
                        plan.pass == Pass::kWrite ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  held.load(x, T(-INFINITY));
  if (columns.is_short) {
    with_group<kLongestShort>(columns.group, [&]<int kGroup>(std::integral_constant<int, kGroup>) {
      normalise_short_rows<kGroup>(held, plan);
    });
    return held.store(out);
  }
  Summary summaries[kRows] = {};
  if (plan.pass != Pass::kWrite)
    summarise(held, columns, plan.pass == Pass::kOnly || held.leads(), summaries);
  if (plan.pass != Pass::kOnly && held.leads()) {
#pragma unroll
    for (int which = 0; which < kRows; ++which) {
      if (!held.exists(0, which)) continue;
      const auto row = held.row(which);
      const int64_t number = row.slab * columns.whole.after + row.col;
      if (plan.pass == Pass::kWrite) {
        summaries[which] = plan.of_rows[number];
      } else {
        plan.of_segments[number * columns.parts + row.part] = summaries[which];
      }
    }
  }
  if (plan.pass == Pass::kSummarise) return;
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
void run(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  constexpr int kStripeCols = kWarp * Word<T>::kSize, kSegmentCols = kSegmentStripes * kStripeCols;
  const auto cut_into = [&](int length, const void* out) {
    return Columns(rows.shape, length, kStripeCols, rows.dtype, rows.data, out, kUsualThreads);
  };
  Plan plan{cut_into(kSegmentCols, rows.shape.length <= kSegmentCols ? rows.out : nullptr),
            rows.logarithm};
  const auto pass = [&](Pass which) {
    const auto kernel =
        plan.columns.tile_bytes ? normalise_columns<T, true> : normalise_columns<T, false>;
    Grid grid = plan.columns.grid(stream);
    plan.pass = which;
    if (which != Pass::kSummarise) grid.cluster = blocks_that_write_together<T>(plan.columns);
    grid.blocks = round_up(grid.blocks, grid.cluster);
    if (!cluster_fits(kernel, grid)) grid.cluster = 1;
    plan.together = grid.cluster > 1;
    launch(kernel, grid, static_cast<const T*>(rows.data), static_cast<T*>(rows.out), plan);
  };
  const int64_t count = rows.shape.before * rows.shape.after, segments = plan.columns.parts;
  if (segments == 1) return pass(Pass::kOnly);

  plan.of_rows = static_cast<Summary*>(scratch.take(count * (segments + 1) * sizeof(Summary)));
  plan.of_segments = plan.of_rows + count;
  pass(Pass::kSummarise);
  merge_rows(plan.of_segments, plan.of_rows, count, segments, stream);
  // Now each thread can take a part of its own. An odd length starts them in different banks.
  plan.columns = cut_into(kHeld - 1, rows.out);
  pass(Pass::kWrite);
}

}  // namespace

void normalise(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  with_element(rows.dtype, [&]<typename T>(T) { run<T>(rows, scratch, stream); });
}

}  // namespace kg::softmax
