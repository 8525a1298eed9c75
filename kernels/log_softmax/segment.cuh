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
#include "softmax.h"

namespace kg::softmax {

constexpr int kSegmentStripes = 8;

template <typename T>
constexpr int kStripeCols = kWarp * Word<T>::kSize;

template <typename T>
constexpr int kSegmentCols = kSegmentStripes * kStripeCols<T>;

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

// Launches `merge` for each row, whose segments' summaries lie together.
void merge_rows(const Summary* of_segments, Summary* of_rows, int64_t rows, int64_t segments,
                Stream stream);

// The two passes over rows that run along the middle axis. The first returns false, and launches
// nothing, where the GPU has no room for its clusters.
bool summarise_in_clusters(const RowsOfSlabs& rows, Summary* of_segments, int64_t segments,
                           Stream stream);
void write_columns(const RowsOfSlabs& rows, const Summary* of_rows, Stream stream);

// Takes an element of a row to its result.
template <bool kLogarithm>
struct Result {
  float top, of_sum;

  Result() = default;
  __device__ Result(Summary row) : top(row.x), of_sum(kLogarithm ? logf(row.y) : 1.0f / row.y) {}

  __device__ float operator()(float x) const {
    return kLogarithm ? x - top - of_sum : __expf(x - top) * of_sum;
  }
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
//
// A shifted row starts within a word, at the same place as its result. Lanes then hold aligned
// words, so the stripes are turned by that place: the first lane also holds the end of each stripe.
enum class Form { kSingle, kPacked, kShifted };

template <typename T, Form kForm, int kStripes>
class Segment {
 public:
  // `cols` of the segment exist. The rest read as -inf.
  template <typename In>
  __device__ Segment(const In* first, int cols, int stripes, int lanes)
      : lanes_(kStripes > 1 ? kWarp : lanes), stripes_(stripes) {
    shift_ = kShifted && cols ? reinterpret_cast<uintptr_t>(first) % 16 / sizeof(T) : 0;
    own_ = (threadIdx.x & (lanes_ - 1)) * (kInWords ? kSize : 1) - shift_;
    left_ = cols - own_;
    first += own_;
#pragma unroll
    for (int s = 0; s < kStripes; ++s) {
      if constexpr (kInWords) {
        words_[s] =
            col(s, kShifted ? kSize - 1 : 0) < left_ ? stream_as<T>(first + col(s, 0)) : absent();
      } else {
        words_[s] = Word<T>::gather(
            [&](int i) { return T(col(s, i) < left_ ? first[col(s, i)] : In(-INFINITY)); });
      }
    }
    if constexpr (kShifted) {
      const int last = col(last_stripe(), 0);
      const Word<T> end =
          Word<T>::gather([&](int i) { return is_in_end(i) ? first[last + i] : T(-INFINITY); });
      const auto word = [&](int s) {
        return s == last_stripe() ? end : s < kStripes ? words_[s] : absent();
      };
#pragma unroll
      for (int s = 0; s < kStripes; ++s) words_[s] = join(word(s + 1), word(s));
    }
  }

  __device__ Summary summarise() {
    const float top = tree_of_lanes(own_top(), Max{}, lanes_);
    float sums[kSize] = {};
    for_each_stripe([&](int s) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) sums[i] += fast_exp(words_[s][i] - top);
    });
    if constexpr (kShifted) turn_back(sums);
    return {top, kInWords ? tree_of_lanes(tree_of_values<kSize>(sums), Add{}, lanes_)
                          : tree_of_interleaved(sums, lanes_)};
  }

  template <typename F>
  __device__ void write(T* first, F f) {
    first += own_;
    if constexpr (kShifted) return write_shifted(first, f);
    for_each_stripe([&](int s) {
      if constexpr (kInWords) {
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
  static constexpr bool kInWords = kForm != Form::kSingle, kShifted = kForm == Form::kShifted;

  __device__ static Word<T> absent() {
    return Word<T>::of([](int) { return -INFINITY; });
  }

  // The stripe of this lane's first word that is not whole, and the elements that it has.
  __device__ int last_stripe() const { return (left_ + (kWarp - 1) * kSize) / (kWarp * kSize); }
  __device__ bool is_in_end(int i) const { return col(last_stripe(), i) < left_; }

  // The first lane's elements before the shift come from `low`, and all others from `high`.
  __device__ Word<T> join(const Word<T>& low, Word<T> high) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t mask = __funnelshift_lc(~0u, 0, max(-own_ * int(8 * sizeof(T)) - 32 * i, 0));
      high.bits[i] = (low.bits[i] & mask) | (high.bits[i] & ~mask);
    }
    return high;
  }

  // Gives each lane the sums of a packed row. Their tree is the same if its halves change places.
  __device__ void turn_back(float (&sums)[kSize]) const {
#pragma unroll
    for (int i = 0; i < kSize - 1; ++i)
      sums[i] = __shfl_sync(kAllLanes, sums[i], threadIdx.x + (i < shift_));
#pragma unroll
    for (int by = 1; by < kSize / 2; by *= 2) {
      float turned[kSize];
#pragma unroll
      for (int i = 0; i < kSize; ++i) turned[i] = shift_ & by ? sums[(i + by) % kSize] : sums[i];
#pragma unroll
      for (int i = 0; i < kSize; ++i) sums[i] = turned[i];
    }
  }

  // Only the segment's first and last words are written by elements.
  template <typename F>
  __device__ void write_shifted(T* first, F f) {
    Word<T> before{}, start{}, end{};
    int done = 0;
    const auto store = [&](int s, const Word<T>& word) {
      if (s == 0) start = word;
      if (s == last_stripe()) end = word;
      if (s < last_stripe() && (s > 0 || own_ >= 0)) word.store(first + col(s, 0));
    };
    for_each_stripe([&](int s) {
      const Word<T> results = Word<T>::of([&](int i) { return f(words_[s][i]); });
      store(s, join(before, results));
      before = results, ++done;
    });
    // The stripe after the last holds only the first lane's elements before the shift.
    if (last_stripe() == done) end = before;
    const int last = col(last_stripe(), 0);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (own_ < 0 && own_ + i >= 0 && i < left_) first[i] = T(start[i]);
      if (is_in_end(i) && last + own_ >= 0) first[last + i] = T(end[i]);
    }
  }

  // Counted from this lane's first column.
  __device__ int col(int stripe, int i) const {
    return stripe * kWarp * kSize + i * (kInWords ? 1 : lanes_);
  }

  template <typename F>
  __device__ void for_each_stripe(F f) {
#pragma unroll
    for (int s = 0; s < kStripes; ++s) {
      if (s > 0 && s >= kStripes / 2 && s >= stripes_) break;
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
  int lanes_, stripes_, shift_, own_, left_;
};

}  // namespace kg::softmax
