// A segment of a row in a warp's registers, and the order in which a row is summed.
//
// A row is cut into equal segments of at most 256 words. Each lane sums its own words, and the
// lanes meet in a balanced tree. A segment's squares are taken around its own mean, so a large
// offset costs no accuracy. Segments are then merged 32 apart, and those 32 as a tree. Only the
// row's width and dtype decide this order, and never the batch, the strides or the grid.
#pragma once

#include "../common/tree.cuh"
#include "unaligned.cuh"

namespace kg::norm {

constexpr int kMostWords = 8;  // of each lane

// x holds a mean, and y the sum of squared distances from it.
using Moments = float2;

// How a row is cut. A row of one segment may take only part of a warp.
struct Cut {
  int lanes, segment_cols;
  int64_t segments;

  __device__ int cols_of(int64_t segment, int64_t row_cols) const {
    return clamp(row_cols - segment * segment_cols, 0, segment_cols);
  }
};

// The moments of a row from those of its segments. Every lane of the warp gets the same bits.
template <typename Sum>
__device__ Moments merge(const Moments* of_segments, const Cut& cut, int64_t cols, bool centred) {
  const auto sum = [&](auto add) {
    Sum total = 0;
#pragma unroll 1
    for (int64_t i = threadIdx.x % kWarp; i < cut.segments; i += kWarp) {
      total = add(total, of_segments[i], Sum(cut.cols_of(i, cols)));
    }
    return float(across_lanes(total, Add{}));
  };
  if (!centred) return {0.0f, sum([](Sum total, Moments m, Sum) { return total + m.y; })};
  const float first = of_segments[0].x;
  const float shift =
      sum([&](Sum total, Moments m, Sum n) { return fma(n, Sum(m.x - first), total); });
  const float mean = fmaf(shift, __frcp_rn(cols), first);
  return {mean, sum([&](Sum total, Moments m, Sum n) {
            const Sum distance = m.x - mean;
            return total + fma(n * distance, distance, Sum(m.y));
          })};
}

// A lane holds every `lanes`-th whole word. Where the row is packed these are aligned words of
// global memory. Otherwise they lie anywhere in shared memory, and the elements after the last of
// them stay there.
template <typename T, bool kPacked>
class Segment {
 public:
  __device__ Segment(const T* first, int cols, int lanes)
      : first_(first), lanes_(lanes), lane_(threadIdx.x & (lanes - 1)), cols_(cols) {
    for_each_word([&](Word<T>& word, int col) {
      word = kPacked ? Word<T>::stream(first + col) : load_unaligned(first + col);
    });
  }

  __device__ Moments moments(bool centred) {
    float sums[2] = {}, squares[2] = {};
    if (!centred) {
      for_each([&](float x, int half) { squares[half] = fmaf(x, x, squares[half]); });
      return {0.0f, total(squares)};
    }
    for_each([&](float x, int half) { sums[half] += x; });
    const float share = __frcp_rn(cols_), rough = __fmul_rn(total(sums), share);
    // The distances' own sum corrects the mean's rounding, so that equal values give exactly zero.
    sums[0] = sums[1] = 0;
    for_each([&](float x, int half) {
      const float distance = x - rough;
      sums[half] += distance, squares[half] = fmaf(distance, distance, squares[half]);
    });
    const float rest = total(sums), shift = __fmul_rn(rest, share);
    const float spread = fmaf(-shift, rest, total(squares));
    return {rough + shift, spread < 0 ? 0 : spread};
  }

  // `weight` and `bias` start at the segment's first column, or are null.
  __device__ void write(T* out, float mean, float rstd, const T* weight, const T* bias) {
    with_flag(bias || mean != 0, [&]<bool kShifted>(std::bool_constant<kShifted>) {
      const auto result = [&](float x, float w, float b) {
        return fmaf((kShifted ? x - mean : x) * rstd, w, b);
      };
      if (!kShifted) bias = nullptr;
      for_each_word([&](Word<T>& word, int col) {
        const Word<T> x = narrow(word), w = word_of(weight, col, 1), b = word_of(bias, col, -0.0f);
        const Word<T> y = Word<T>::of([&](int i) { return result(x[i], w[i], b[i]); });
        kPacked ? y.store(out + col) : store_unaligned(y, out + col);
      });
      for_each_leftover([&](int col) {
        out[col] = result(first_[col], weight ? weight[col] : T(1.0f), bias ? bias[col] : T(-0.0f));
      });
    });
  }

 private:
  static constexpr int kSize = Word<T>::kSize;

  __device__ float total(const float (&halves)[2]) const {
    return tree_of_lanes(halves[0] + halves[1], Add{}, lanes_);
  }

  // Keeps the compiler from holding 16-bit values widened from one pass to the next.
  __device__ static Word<T> narrow(Word<T>& word) {
#pragma unroll
    for (uint32_t& bits : word.bits) asm volatile("" : "+r"(bits));
    return word;
  }

  __device__ static Word<T> word_of(const T* vector, int col, float otherwise) {
    if (!vector) return Word<T>::of([&](int) { return otherwise; });
    const uint4 bits = __ldg(reinterpret_cast<const uint4*>(vector + col));
    return {{bits.x, bits.y, bits.z, bits.w}};
  }

  // Calls `f` with each word that exists, and its first column.
  template <typename F>
  __device__ __forceinline__ void for_each_word(F f) {
#pragma unroll
    for (int n = 0; n < kMostWords; ++n) {
      const int col = (lane_ + n * lanes_) * kSize;
      if (col >= (kPacked ? cols_ : cols_ & -kSize)) break;
      f(words_[n], col);
    }
  }

  template <typename F>
  __device__ __forceinline__ void for_each_leftover(F f) {
    if constexpr (!kPacked) {
#pragma unroll 1
      for (int col = (cols_ & -kSize) + lane_; col < cols_; col += lanes_) f(col);
    }
  }

  // Calls `f` with each element, and which of two running sums it belongs to.
  template <typename F>
  __device__ __forceinline__ void for_each(F f) {
    for_each_word([&](Word<T>& word, int) {
      const Word<T> x = narrow(word);
#pragma unroll
      for (int i = 0; i < kSize; ++i) f(x[i], i % 2);
    });
    for_each_leftover([&](int col) { f(first_[col], 0); });
  }

  Word<T> words_[kMostWords];
  const T* first_;
  int lanes_, lane_, cols_;
};

}  // namespace kg::norm
