// The first pass over long rows that run along the middle axis, where a cluster can share them.
//
// One segment of a line's worth of columns is too much for a block, and reading less than a line
// at a time overloads L2. So each block of a cluster takes 32 places of each stripe. A thread holds
// a word of columns at one place of the eight stripes. Reading bounds it.

#include "../common/runs.cuh"
#include "../common/unaligned.cuh"
#include "segment.cuh"

namespace kg::softmax {

#if KG_HOPPER
namespace {

constexpr int kWords = kLineBytes / 16, kThreads = kWarp * kWords, kWarps = kThreads / kWarp;

// `after` columns follow the axis, and `left` elements follow `first`. Past the last column lies
// the next row, which is read and not used.
template <typename T>
__device__ __forceinline__ void load_stripes(Word<T> (&held)[kSegmentStripes], const T* first,
                                             int stripes, int64_t after, int64_t left,
                                             bool packed) {
  constexpr int kSize = Word<T>::kSize;
  const int64_t step = kStripeCols<T> * after;
  const Word<T> absent = Word<T>::of([](int) { return -INFINITY; });
  if (packed) {
#pragma unroll
    for (int s = 0; s < kSegmentStripes; ++s)
      held[s] = s < stripes ? Word<T>::stream(first + s * step) : absent;
    return;
  }
  const int in_last = min(left - (stripes - 1) * step, int64_t{2 * kSize});
  UnalignedWord<T> loads[kSegmentStripes];
#pragma unroll
  for (int s = 0; s < kSegmentStripes; ++s)
    loads[s].start(first + s * step, s + 1 < stripes ? 2 * kSize : s < stripes ? in_last : 0);
#pragma unroll
  for (int s = 0; s < kSegmentStripes; ++s) held[s] = s < stripes ? loads[s].finish(first) : absent;
}

// Combines the threads that have the same columns: in a warp, in a block and then in the cluster.
// It lies in shared memory, and all threads of the cluster call each method once, in this order.
template <typename T>
class ColumnExchange {
 public:
  static constexpr int kSize = Word<T>::kSize, kBlocks = kSize, kCols = kWords * kSize;

  __device__ void prepare() {
    if (threadIdx.x == 0) {
      has_tops().init(1), has_sums().init(1);
      has_tops().arrive_expecting(sizeof block_tops_);
      has_sums().arrive_expecting(sizeof block_sums_);
      Barrier::publish();
    }
    cluster_arrive();
  }

  __device__ __forceinline__ Word<T> largest(Word<T> top) {
#pragma unroll
    for (int apart = kWords; apart < kWarp; apart *= 2) {
      Word<T> other;
#pragma unroll
      for (int i = 0; i < 4; ++i) other.bits[i] = __shfl_xor_sync(kAllLanes, top.bits[i], apart);
      top = top.larger(other);
    }
    if (threadIdx.x % kWarp < kWords) warp_tops_[threadIdx.x / kWarp][word()] = top;
    __syncthreads();
    cluster_wait();
    if (threadIdx.x < kBlocks * kWords) {
      top = largest_of(warp_tops_);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        has_tops().send({__uint_as_float(top.bits[i]), __uint_as_float(top.bits[i + 1])},
                        shared_address(block_tops_[rank()][word()].bits + i), threadIdx.x / kWords);
      }
    }
    has_tops().wait(0);
    return largest_of(block_tops_);
  }

  // As a balanced tree. Returns whether this thread is the one that gets its columns' totals.
  __device__ __forceinline__ bool add(float (&sums)[kSize]) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const float sum = across_lanes(sums[i], Add{}, kWords);
      if (threadIdx.x % kWarp < kWords) warp_sums_[threadIdx.x / kWarp][word() * kSize + i] = sum;
    }
    __syncthreads();
    if (const int col = 2 * threadIdx.x; col < kCols) {
      has_sums().send({total_of(warp_sums_, col), total_of(warp_sums_, col + 1)},
                      shared_address(&block_sums_[rank()][col]), 0);
    }
    if (rank() || threadIdx.x >= kWords) return false;
    has_sums().wait(0);
#pragma unroll
    for (int i = 0; i < kSize; ++i) sums[i] = total_of(block_sums_, word() * kSize + i);
    return true;
  }

  __device__ static uint32_t rank() { return blockIdx.x % kBlocks; }
  __device__ static uint32_t word() { return threadIdx.x % kWords; }

 private:
  __device__ Barrier has_tops() { return {shared_address(barriers_)}; }
  __device__ Barrier has_sums() { return {shared_address(barriers_ + 1)}; }

  template <int kCount>
  __device__ static Word<T> largest_of(const Word<T> (&tops)[kCount][kWords]) {
    Word<T> top = tops[0][word()];
#pragma unroll
    for (int i = 1; i < kCount; ++i) top = top.larger(tops[i][word()]);
    return top;
  }

  template <int kCount>
  __device__ static float total_of(const float (&sums)[kCount][kCols], int col) {
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = sums[i][col];
    return tree_of_values<kCount>(values);
  }

  Word<T> warp_tops_[kWarps][kWords], block_tops_[kBlocks][kWords];
  alignas(16) float warp_sums_[kWarps][kCols], block_sums_[kBlocks][kCols];
  uint64_t barriers_[2];
};

// A cluster takes one segment of a strip of columns.
template <typename T>
__global__ void __launch_bounds__(kThreads, 4)
    summarise_columns(const __grid_constant__ RowsOfSlabs rows, Summary* of_segments,
                      uint32_t segments, uint32_t strips) {
  constexpr int kSize = Word<T>::kSize;
  __shared__ ColumnExchange<T> exchange;
  exchange.prepare();
  const auto [before, length, after] = rows.shape;
  const uint32_t cluster = blockIdx.x / exchange.kBlocks;
  const uint32_t slab = cluster / strips / segments, segment = cluster / strips % segments;
  const int64_t col = (int64_t{cluster % strips} * kWords + exchange.word()) * kSize;
  const int64_t position =
      int64_t{segment} * kSegmentCols<T> + exchange.rank() * kWarp + threadIdx.x / kWords;
  const int64_t offset = (slab * length + position) * after + col;
  const int stripes =
      min(length - position + kStripeCols<T> - 1, int64_t{kSegmentCols<T>}) / kStripeCols<T>;
  const bool packed = after % kSize == 0 && is_aligned(rows.data);
  Word<T> held[kSegmentStripes];
  load_stripes(held, static_cast<const T*>(rows.data) + offset, col < after ? stripes : 0, after,
               before * length * after - offset, packed);

  Word<T> top = held[0];
#pragma unroll
  for (int s = 1; s < kSegmentStripes; ++s) top = top.larger(held[s]);
  top = exchange.largest(top);
  float tops[kSize], sums[kSize] = {};
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    tops[i] = fmaxf(top[i], -FLT_MAX);
#pragma unroll
    for (const Word<T>& values : held) sums[i] += fast_exp(values[i] - tops[i]);
  }
  if (!exchange.add(sums)) return;
#pragma unroll
  for (int i = 0; i < kSize && col + i < after; ++i)
    of_segments[(slab * after + col + i) * segments + segment] = {tops[i], sums[i]};
}

}  // namespace
#endif

bool summarise_in_clusters(const RowsOfSlabs& rows, Summary* of_segments, int64_t segments,
                           Stream stream) {
  bool fits = false;
#if KG_HOPPER
  with_element(rows.dtype, [&]<typename T>(T) {
    const int64_t strips = ceil_div(rows.shape.after * sizeof(T), kLineBytes);
    Grid grid{rows.shape.before * segments * strips * ColumnExchange<T>::kBlocks, kThreads, stream};
    grid.cluster = ColumnExchange<T>::kBlocks;
    fits = cluster_fits(summarise_columns<T>, grid);
    if (fits)
      launch(summarise_columns<T>, grid, rows, of_segments, uint32_t(segments), uint32_t(strips));
  });
#endif
  return fits;
}

}  // namespace kg::softmax
