// The second pass over rows that run along the middle axis, and are too long to be held.
//
// It reads and writes aligned words, whatever the number of columns. After a period of a few rows,
// a word starts at the same column again. So a thread steps by that period, and needs the summaries
// of only one word's columns. Memory bounds it.

#include <numeric>

#include "../common/runs.cuh"
#include "segment.cuh"
#include "softmax.h"

namespace kg::softmax {
namespace {

constexpr int kThreads = 256, kLoads = 4;

struct Sweep {
  int64_t size, period;  // of a slab, in elements
  int64_t threads;       // for each slab
};

template <typename T, bool kLogarithm>
__device__ __forceinline__ void write_words(const RowsOfSlabs& rows, const Sweep& sweep,
                                            const Summary* of_rows, int64_t slab, int64_t thread) {
  constexpr int kSize = Word<T>::kSize;
  const int64_t start = slab * sweep.size, width = rows.shape.after;
  const T* x = static_cast<const T*>(rows.data) + start;
  T* out = static_cast<T*>(rows.out) + start;
  const int64_t words = sweep.period / kSize, turn = thread / words;
  // A slab's first thread takes the first word of the line in which it starts.
  const int64_t place = (thread - turn * words) * kSize - start % (kLineBytes / sizeof(T));
  const int64_t first = place + turn * kLoads * sweep.period;
  const auto is_whole = [&](int64_t at) { return uint64_t(at) <= sweep.size - kSize; };
  // The input was complete before the kernel that merges the summaries started.
  Word<T> held[kLoads] = {};
  with_flag(is_aligned(rows.data), [&]<bool kAligned>(std::bool_constant<kAligned>) {
#pragma unroll
    for (int n = 0; n < kLoads; ++n) {
      const int64_t at = first + n * sweep.period;
      if (!is_whole(at)) continue;
      held[n] =
          kAligned ? Word<T>::stream(x + at) : Word<T>::gather([&](int i) { return x[at + i]; });
    }
  });

  int64_t col = (place + sweep.period) % width;
  of_rows += slab * width;
  wait_for_previous_kernel();
  Summary summaries[kSize];
#pragma unroll
  for (Summary& summary : summaries) summary = of_rows[col], col = col + 1 < width ? col + 1 : 0;
  Result<kLogarithm> results[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) results[i] = summaries[i];
#pragma unroll
  for (int n = 0; n < kLoads; ++n) {
    const int64_t at = first + n * sweep.period;
    if (is_whole(at)) Word<T>::of([&](int i) { return results[i](held[n][i]); }).store(out + at);
  }

  // The slab's elements before its first whole word, and after its last.
  const int head = -start & (kSize - 1), tail = (start + sweep.size) % kSize;
  if (thread >= head + tail) return;
  const int64_t at = thread < head ? thread : sweep.size - 1 - (thread - head);
  out[at] = T(Result<kLogarithm>(of_rows[at % width])(x[at]));
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 4)
    write_results(const __grid_constant__ RowsOfSlabs rows, const __grid_constant__ Sweep sweep,
                  const Summary* of_rows) {
  // It starts with what the first pass left in L2.
  const int64_t thread = int64_t{gridDim.x - 1 - blockIdx.x} * kThreads + threadIdx.x;
  const int64_t slab = thread / sweep.threads;
  if (slab >= rows.shape.before) return;
  with_flag(rows.logarithm, [&]<bool kLogarithm>(std::bool_constant<kLogarithm>) {
    write_words<T, kLogarithm>(rows, sweep, of_rows, slab, thread - slab * sweep.threads);
  });
}

}  // namespace

void write_columns(const RowsOfSlabs& rows, const Summary* of_rows, Stream stream) {
  const auto [before, length, after] = rows.shape;
  const int64_t line = kLineBytes / bytes_of(rows.dtype), word = 16 / bytes_of(rows.dtype);
  Sweep sweep{length * after, std::lcm(after, line)};
  sweep.threads = ceil_div(sweep.size + line, kLoads * sweep.period) * sweep.period / word;
  const Grid grid{ceil_div(before * sweep.threads, kThreads), kThreads, stream, /*early=*/true};
  with_element(rows.dtype,
               [&]<typename T>(T) { launch(write_results<T>, grid, rows, sweep, of_rows); });
}

}  // namespace kg::softmax
