// A segment of a row in a warp's registers, and the order in which a row is summed.
//
// A row is cut into segments of 8 stripes of 32 words. A segment's stripes are added one after the
// other, and the resulting stripe as a balanced tree. Segments are then added 32 apart, and those
// 32 sums as a tree. Nothing but an element's column decides its place in this order, so neither
// the batch, the strides, the grid nor -inf at the end of a row can change the bits.
#pragma once

#include <cfloat>

#include "../common/element.cuh"
#include "../common/fast_math.cuh"
#include "../common/tree.cuh"

namespace kg::softmax {

constexpr int kSegmentStripes = 8;

constexpr int stripe_cols(Dtype dtype) { return kWarp * 16 / bytes_of(dtype); }

// x holds a maximum, and y the sum of exp(value - maximum).
using Summary = float2;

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

// Where the view is packed a lane holds neighbouring elements, and otherwise every 32nd, so that
// both read whole lines. A row shorter than a stripe takes only `lanes` lanes.
template <typename T, bool kPacked, int kStripes>
class Segment {
 public:
  // `cols` of the segment exist. The rest read as -inf.
  __device__ Segment(const T* first, int cols, int stripes, int lanes)
      : lanes_(kStripes > 1 ? kWarp : lanes), stripes_(stripes) {
    own_ = (threadIdx.x & (lanes_ - 1)) * (kPacked ? kSize : 1);
    left_ = cols - own_;
    first += own_;
#pragma unroll
    for (int s = 0; s < kStripes; ++s) {
      if constexpr (kPacked) {
        words_[s] = col(s, 0) < left_ ? Word<T>::stream(first + col(s, 0))
                                      : Word<T>::of([](int) { return -INFINITY; });
      } else {
        words_[s] = Word<T>::gather(
            [&](int i) { return col(s, i) < left_ ? first[col(s, i)] : T(-INFINITY); });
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

  template <typename Out, typename F>
  __device__ void write(Out* first, F f) {
    first += own_;
    for_each_stripe([&](int s) {
#pragma unroll
      for (int i = 0; i < kSize; i += kPacked ? Word<Out>::kSize : 1) {
        if (col(s, kPacked ? 0 : i) >= left_) continue;
        if constexpr (kPacked) {
          Word<Out>::of([&](int n) { return f(words_[s][i + n]); }).store(first + col(s, i));
        } else {
          first[col(s, i)] = Out(f(words_[s][i]));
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
