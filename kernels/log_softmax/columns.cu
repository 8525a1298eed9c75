// The softmax over any axis of a contiguous tensor, in the order of segment.cuh.
//
// A block holds one segment of several rows in registers. A thread takes the same few columns of each
// stripe of its row. A row of one segment is read once, and a longer one twice. Memory bounds it.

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
        terms[which][i / 2] = fast_exp(held(first + i, which) - tops[which]) + fast_exp(held(first + i + 1, which) - tops[which]);
      }
    });
    const Summary summaries[] = {{tops[0], tree_of_values<kGroup / 2>(terms[0])}, {tops[kRows - 1], tree_of_values<kGroup / 2>(terms[kRows - 1])}};
    with_flag(plan.logarithm, [&]<bool kLogarithm>(std::bool_constant<kLogarithm>) {
      const Result<kLogarithm> results[] = {summaries[0], summaries[1]};
      held.forget(first, kGroup);
      for_each_pair<kGroup>(plan.columns.length, [&](int i) {
#pragma unroll
        for (int n = first + i; n < first + i + 2; ++n) held.set(n, [&](int which) { return results[which](held(n, which)); });
      });
    });
  }
}

template <typename T, bool kStaged, int kRows>
__device__ __forceinline__ void summarise(Held<T, kStaged>& held, const Columns& columns, bool want, Summary (&summaries)[kRows]) {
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
        for (int n = 0; n < 4 * kRows; ++n) terms[n / 4][n % 4] += fast_exp(held(4 * quad + n % 4, n / 4) - tops[n / 4]);
      }
#pragma unroll
      for (int which = 0; which < kRows; ++which) quads[which][first] = tree_of_values<4>(terms[which]);
    }
#pragma unroll
    for (int which = 0; which < kRows; ++which) sums[which] = tree_of_values<kGroup / 4>(quads[which]);
  });
  held.combine(sums, Add{}, want);
#pragma unroll
  for (int which = 0; which < kRows; ++which) summaries[which] = {tops[which], sums[which]};
}

// Gathers the summaries of a block's rows from all blocks of its cluster, which each hold a segment.
class Exchange {
 public:
  static int bytes(const Columns& columns) { return (1 + columns.cluster * columns.rows) * sizeof(Summary); }

  __device__ explicit Exchange(const Columns& columns) : columns_(columns) {
#if KG_HOPPER
    if (columns.cluster == 1) return;
    if (threadIdx.x == 0) {
      arrived().init(1);
      arrived().arrive_expecting(columns.cluster * columns.rows * sizeof(Summary));
      Barrier::publish();
    }
    cluster_arrive();
#endif
  }

  // In the order of `merge`.
  template <int kRows>
  __device__ void merge(Summary (&summaries)[kRows]) const {
#if KG_HOPPER
    const int blocks = columns_.cluster, share = threadIdx.x / columns_.lanes;
    const auto at = [&](int block, int which) { return room() + 1 + (block * kRows + which) * columns_.lanes + threadIdx.x % columns_.lanes; };
    cluster_wait();
#pragma unroll
    for (int which = 0; which < kRows; ++which) {
      if (share < blocks) arrived().send(summaries[which], shared_address(at(blockIdx.x % blocks, which)), share);
    }
    arrived().wait(0);
#pragma unroll
    for (int which = 0; which < kRows; ++which) {
      float top = -FLT_MAX, quads[kMostBlocks / 4] = {};
#pragma unroll 2
      for (int block = 0; block < blocks; ++block) top = fmaxf(top, at(block, which)->x);
#pragma unroll
      for (int first = 0; first < kMostBlocks; first += 4) {
        if (first >= blocks) break;
        float terms[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Summary segment = first + i < blocks ? *at(first + i, which) : Summary{top, 0};
          terms[i] = __fmul_rn(segment.y, fast_exp(segment.x - top));
        }
        quads[first / 4] = tree_of_values<4>(terms);
      }
      summaries[which] = {top, tree_of_values<kMostBlocks / 4>(quads)};
    }
#endif
  }

 private:
  __device__ Summary* room() const { return reinterpret_cast<Summary*>(dynamic_shared() + columns_.shared_bytes()); }
  __device__ Barrier arrived() const { return {shared_address(room())}; }

  const Columns& columns_;
};

template <typename T, bool kStaged>
__global__ void __launch_bounds__(kMostColumnThreads)
    normalise_columns(const T* x, T* out, const __grid_constant__ Plan plan) {
  constexpr int kRows = Held<T, kStaged>::kRows;
  const Columns& columns = plan.columns;
  // The second pass starts with what the first left in L2.
  Held<T, kStaged> held(columns, plan.pass == Pass::kWrite ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  const Exchange exchange(columns);
  held.load(x, T(-INFINITY));
  if (columns.is_short) {
    with_group<kLongestShort>(columns.group, [&]<int kGroup>(std::integral_constant<int, kGroup>) {
      normalise_short_rows<kGroup>(held, plan);
    });
    return held.store(out);
  }
  Summary summaries[kRows] = {};
  if (plan.pass != Pass::kWrite) summarise(held, columns, plan.pass == Pass::kOnly || held.leads(), summaries);
  if (!kStaged && columns.cluster > 1) exchange.merge(summaries);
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
  held.store(out);
}

template <typename T>
void run(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  constexpr int kStripeCols = kWarp * Word<T>::kSize;
  const auto cut_into = [&](int length) {
    const auto addresses = reinterpret_cast<uintptr_t>(rows.data) | reinterpret_cast<uintptr_t>(rows.out);
    return Columns(rows.shape, length, kStripeCols, rows.dtype, addresses, tune("S_THREADS", kUsualThreads));
  };
  Plan plan{cut_into(kSegmentStripes * kStripeCols), rows.logarithm};
  const auto pass = [&](Pass which) {
    plan.pass = which;
    launch(plan.columns.tile_bytes ? normalise_columns<T, true> : normalise_columns<T, false>, plan.columns.grid(stream),
           static_cast<const T*>(rows.data), static_cast<T*>(rows.out), plan);
  };
  const int64_t count = rows.shape.before * rows.shape.after, segments = plan.columns.parts;
  if (segments == 1) return pass(Pass::kOnly);
  if (segments <= tune("S_CLUSTER", kMostBlocks) && !plan.columns.tile_bytes) {
    const Plan in_clusters{plan.columns.with_parts_in_clusters(), rows.logarithm, Pass::kOnly};
    Grid grid = in_clusters.columns.grid(stream);
    grid.shared_bytes += Exchange::bytes(in_clusters.columns);
    if (cluster_fits(normalise_columns<T, false>, grid)) {
      return launch(normalise_columns<T, false>, grid, static_cast<const T*>(rows.data), static_cast<T*>(rows.out), in_clusters);
    }
  }

  plan.of_rows = static_cast<Summary*>(scratch.take(count * (segments + 1) * sizeof(Summary)));
  plan.of_segments = plan.of_rows + count;
  pass(Pass::kSummarise);
  merge_rows(plan.of_segments, plan.of_rows, count, segments, stream);
  // Now each thread can take a part of its own. An odd length starts them in different banks.
  plan.columns = cut_into(kHeld - 1);
  pass(Pass::kWrite);
}

}  // namespace

void normalise(const RowsOfSlabs& rows, Scratch& scratch, Stream stream) {
  with_element(rows.dtype, [&]<typename T>(T) { run<T>(rows, scratch, stream); });
}

}  // namespace kg::softmax
