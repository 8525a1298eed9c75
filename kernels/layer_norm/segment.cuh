// A segment of a row in a warp's registers, and the order in which a row is summed.
//
// A row is cut into equal segments of at most 256 words. Each lane sums its own words, and the
// lanes meet in a balanced tree. Segments are then merged 32 apart, and those 32 as a tree. Only
// the row's width and dtype decide this order, and never the batch, the strides or the grid.
#pragma once

#include "moments.cuh"
#include "shift.cuh"

namespace kg::norm {

constexpr int kMostWords = 8;  // of each lane

// How a row is cut. A row of one segment may take only part of a warp.
struct Cut {
  int lanes, segment_cols, segments;
  int full, rest;  // `full` segments are followed by one of `rest` columns, and then by empty ones

  __device__ int cols_of(int segment) const {
    return segment < full ? segment_cols : segment == full ? rest : 0;
  }
};

// The moments of a row from those of its segments. Every lane of the warp gets the same bits.
template <typename Sum>
__device__ Moments merge(const Moments* of_segments, const Cut& cut, const Rows& rows) {
  const auto sum = [&](auto add) {
    Sum total = 0;
#pragma unroll 1
    for (int i = threadIdx.x % kWarp; i < cut.segments; i += kWarp) {
      total = add(total, of_segments[i], Sum(cut.cols_of(i)));
    }
    return float(across_lanes(total, Add{}));
  };
  if (!rows.centred) return {0.0f, sum([](Sum total, Moments m, Sum) { return total + m.y; })};
  const float first = of_segments[0].x;
  const float shift =
      sum([&](Sum total, Moments m, Sum n) { return fma(n, Sum(m.x - first), total); });
  const float mean = fmaf(shift, rows.share, first);
  return {mean, sum([&](Sum total, Moments m, Sum n) {
            const Sum distance = m.x - mean;
            return total + fma(n * distance, distance, Sum(m.y));
          })};
}

// A lane holds every `lanes`-th word, counted from the segment's first column.
//
// Where the rows are not packed, a segment may start anywhere in a word of memory. A whole warp
// then reads aligned words and shifts them into place, and shifts the results back. That leaves
// fewer than 32 columns at the two ends, and each lane takes one of those.
template <typename T, bool kPacked, int kWords>
class Segment {
 public:
  __device__ Segment(const T* first, int cols, int lanes)
      : lanes_(lanes), lane_(threadIdx.x & (lanes - 1)), cols_(cols) {
    count_ = kPacked ? cols / kSize : max(cols / kSize - 1, 0);
    const int before = kPacked ? 0 : reinterpret_cast<uintptr_t>(first) / sizeof(T) % kSize;
    if constexpr (!kPacked) {
#pragma unroll
      for (Word<T>& word : words_) word = {};  // the shifts move them all
    }
    const T* own = first - before + lane_ * kSize;
    for_each_word(count_ + (!kPacked && count_),
                  [&](Word<T>& word, int at) { word = Word<T>::stream(own + at); });
    if constexpr (!kPacked) {
      head_ = -before & (kSize - 1);
      if (has_end()) end_ = first[end_col()];
      shift_down(words_, count_, before);
    }
  }

  __device__ Moments moments(bool centred) {
    const auto for_each = [&](auto f) {
      for_each_word(count_, [&](Word<T>& word, int) {
        const Word<T> x = narrow(word);
#pragma unroll
        for (int i = 0; i < kSize; ++i) f(x[i], i % 2);
      });
      if (lane_ >= kSize && has_end()) f(end_, 0);  // the earlier lanes' are in the words too
    };
    return moments_of(for_each, cols_, lanes_, centred);
  }

  // `weight` and `bias` start at the segment's first column, or are null. `out` starts at the same
  // place in a word as the input did.
  __device__ void write(T* out, float mean, float rstd, const T* weight, const T* bias) {
    if (const int col = end_col(); has_end()) {
      const float w = weight ? weight[col] : T(1.0f), b = bias ? bias[col] : T(-0.0f);
      out[col] = fmaf((float(end_) - mean) * rstd, w, b);
    }
    // The two usual forms need no tests for each word. All three give the same bits.
    out += head_ + lane_ * kSize;
    const auto given = [&](const T* vector) {
      return [own = reinterpret_cast<const uint4*>(vector) + lane_](int at) {
        const uint4 bits = __ldg(own + at / kSize);
        return Word<T>{{bits.x, bits.y, bits.z, bits.w}};
      };
    };
    const auto filled = [](float value) { return Word<T>::of([&](int) { return value; }); };
    const auto no_bias = [&](int) { return filled(-0.0f); };
    if (weight && bias) {
      finish_words<true>(out, mean, rstd, given(weight), given(bias));
    } else if (weight && mean == 0) {
      finish_words<false>(out, mean, rstd, given(weight), no_bias);
    } else {
      finish_words<true>(
          out, mean, rstd, [&](int at) { return weight ? given(weight)(at) : filled(1.0f); },
          [&](int at) { return bias ? given(bias)(at) : filled(-0.0f); });
    }
    if constexpr (!kPacked) {
      shift_down(words_, count_ - 1, head_);
      for_each_word(count_ - 1, [&](Word<T>& word, int at) { word.store(out + at); });
    }
  }

 private:
  static constexpr int kSize = Word<T>::kSize;

  __device__ int end_col() const { return lane_ < head_ ? lane_ : (count_ - 1) * kSize + lane_; }

  __device__ bool has_end() const { return !kPacked && end_col() >= 0 && end_col() < cols_; }

  // Keeps the compiler from holding 16-bit values widened from one pass to the next.
  __device__ static Word<T> narrow(Word<T>& word) {
#pragma unroll
    for (uint32_t& bits : word.bits) asm volatile("" : "+r"(bits));
    return word;
  }

  // Packed words are stored, and others stay in the registers.
  template <bool kCentred, typename Weight, typename Bias>
  __device__ __forceinline__ void finish_words(T* out, float mean, float rstd, Weight weight,
                                               Bias bias) {
    for_each_word(count_, [&](Word<T>& word, int at) {
      const Word<T> w = weight(at), b = bias(at), x = narrow(word);
      const Word<T> y = Word<T>::of(
          [&](int i) { return fmaf((kCentred ? x[i] - mean : x[i]) * rstd, w[i], b[i]); });
      if constexpr (kPacked) {
        y.store(out + at);
      } else {
        word = y;
      }
    });
  }

  // Calls `f` with this lane's among the first `count` words, and with the columns from its first.
  template <typename F>
  __device__ __forceinline__ void for_each_word(int count, F f) {
    const int left = count - lane_;
#pragma unroll
    for (int n = 0; n < kWords; ++n) {
      if (n * lanes_ >= left) break;
      f(words_[n], n * lanes_ * kSize);
    }
  }

  Word<T> words_[kWords];
  T end_{};
  int lanes_, lane_, cols_, count_;
  int head_ = 0;  // the columns before the first aligned word
};

}  // namespace kg::norm
