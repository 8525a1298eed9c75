// A segment of a row in a warp's registers, and the order in which a row is summed.
//
// A row is cut into segments of 8 stripes of 32 words of the result's type. So 16-bit values with a
// float32 result are summed as their float32 copy would be. A segment's stripes are added one after
// the other, and the resulting stripe as a balanced tree. Segments are then added 32 apart, and
// those 32 sums as a tree. Nothing but an element's column decides its place in this order, so
// neither the batch, the strides, the grid nor -inf at the end of a row can change the bits.
#pragma once

#include <cfloat>

#include "../common/element.cuh"
#include "../common/fast_math.cuh"
#include "../common/tree.cuh"

namespace kg::softmax {

constexpr int kSegmentStripes = 8;
constexpr int kMostBlocks = KG_HOPPER ? 16 : 1;  // of a cluster

// x holds a maximum, and y the sum of exp(value - maximum).
using Summary = float2;

// A row that does not fit on chip is read twice.
enum class Pass { kOnly, kSummarise, kWrite };

// Summarises a row from its segments. Every lane of the warp gets the same bits.
__device__ inline Summary merge(const Summary* segments, int64_t count) {
  float top = -FLT_MAX, sum = 0.0f;
  for (int64_t i = threadIdx.x % kWarp; i < count; i += kWarp) top = fmaxf(top, segments[i].x);
  top = across_lanes(top, Max{});
  for (int64_t i = threadIdx.x % kWarp; i < count; i += kWarp) {
    sum = fmaf(segments[i].y, fast_exp(segments[i].x - top), sum);
  }
  return {top, across_lanes(sum, Add{})};
}

// Launches `merge` for each row, whose segments' summaries lie together.
void merge_rows(const Summary* of_segments, Summary* of_rows, int64_t rows, int64_t segments,
                Stream stream);

// Takes an element of a row to its result.
template <bool kLogarithm>
struct Result {
  float top, of_sum;

  Result() = default;
  __device__ Result(Summary row) : top(row.x), of_sum(kLogarithm ? logf(row.y) : 1.0f / row.y) {}

  __device__ float operator()(float x) const { return kLogarithm ? x - top - of_sum : __expf(x - top) * of_sum; }
};

// A word of T, from as many elements of In.
template <typename T, typename In>
__device__ Word<T> stream_as(const In* first) {
  if constexpr (std::is_same_v<T, In>) {
    return Word<T>::stream(first);
  } else {
    const uint2 pairs = __ldcs(reinterpret_cast<const uint2*>(first));
    return Word<T>::of([&](int i) { return half_of_pair<In>(i < 2 ? pairs.x : pairs.y, i % 2); });
  }
}

// Where the view is packed a lane holds neighbouring elements, and otherwise every 32nd, so that
// both read whole lines. A row shorter than a stripe takes only `lanes` lanes.
template <typename T, bool kPacked, int kStripes>
class Segment {
 public:
  // `cols` of the segment exist. The rest read as -inf.
  template <typename In>
  __device__ Segment(const In* first, int cols, int stripes, int lanes)
      : lanes_(kStripes > 1 ? kWarp : lanes), stripes_(stripes) {
    own_ = (threadIdx.x & (lanes_ - 1)) * (kPacked ? kSize : 1);
    left_ = cols - own_;
    first += own_;
#pragma unroll
    for (int s = 0; s < kStripes; ++s) {
      if constexpr (kPacked) {
        words_[s] = col(s, 0) < left_ ? stream_as<T>(first + col(s, 0))
                                      : Word<T>::of([](int) { return -INFINITY; });
      } else {
        words_[s] = Word<T>::gather(
            [&](int i) { return T(col(s, i) < left_ ? first[col(s, i)] : In(-INFINITY)); });
      }
    }
  }

  __device__ Summary summarise() {
    const float top = tree_of_lanes(own_top(), Max{}, lanes_);
    float sums[kSize] = {};
    for_each_stripe([&](int s) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) sums[i] += fast_exp(words_[s][i] - top);
    });
    return {top, kPacked ? tree_of_lanes(tree_of_values<kSize>(sums), Add{}, lanes_)
                         : tree_of_interleaved(sums, lanes_)};
  }

  template <typename F>
  __device__ void write(T* first, F f) {
    first += own_;
    for_each_stripe([&](int s) {
      if constexpr (kPacked) {
        if (col(s, 0) >= left_) return;
        Word<T>::of([&](int i) { return f(words_[s][i]); }).store(first + col(s, 0));
      } else {
#pragma unroll
        for (int i = 0; i < kSize; ++i) {
          if (col(s, i) < left_) first[col(s, i)] = T(f(words_[s][i]));
        }
      }
    });
  }

 private:
  static constexpr int kSize = Word<T>::kSize;

  // Counted from this lane's first column.
  __device__ int col(int stripe, int i) const {
    return stripe * kWarp * kSize + i * (kPacked ? 1 : lanes_);
  }

  template <typename F>
  __device__ void for_each_stripe(F f) {
#pragma unroll
    for (int s = 0; s < kStripes; ++s) {
      if (s > kStripes / 2 && s >= stripes_) break;
      // Or the compiler would keep 16-bit values widened from one pass to the next.
#pragma unroll
      for (uint32_t& bits : words_[s].bits) asm volatile("" : "+r"(bits));
      f(s);
    }
  }

  // Never -inf, which would make a segment of -inf NaN.
  __device__ float own_top() const {
    Word<T> top = words_[0];
#pragma unroll
    for (int s = 1; s < kStripes; ++s) top = top.larger(words_[s]);
    float largest = -FLT_MAX;
#pragma unroll
    for (int i = 0; i < kSize; ++i) largest = fmaxf(largest, top[i]);
    return largest;
  }

  Word<T> words_[kStripes];
  int lanes_, stripes_, own_, left_;
};

}  // namespace kg::softmax
