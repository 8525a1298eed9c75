// A word's worth of neighbours that start anywhere, read as three aligned pieces of eight bytes.
// Neighbouring threads share a piece, and L1 fetches it once for both.
#pragma once

#include "element.cuh"

namespace kg {

template <typename T>
class UnalignedWord {
 public:
  // `left` counts the elements from `at` on that may be read. Those after them become zero.
  __device__ void start(const T* at, int left) {
    const int before = reinterpret_cast<uintptr_t>(at) % sizeof(uint2) / sizeof(T);
    at -= before;
    if (left >= kInts * kPerInt) {
#pragma unroll
      for (int i = 0; i < kInts; i += 2) {
        const uint2 piece = __ldg(reinterpret_cast<const uint2*>(at) + i / 2);
        bits_[i] = piece.x, bits_[i + 1] = piece.y;
      }
      return;
    }
#pragma unroll
    for (uint32_t& bits : bits_) bits = 0;
    if (left <= 0) return;
#pragma unroll
    for (int i = 0; i < kInts; ++i) {
      const int rest = before + left - i * kPerInt;
      if (rest >= kPerInt) bits_[i] = __ldg(reinterpret_cast<const uint32_t*>(at) + i);
      if (kPerInt == 2 && rest == 1)
        bits_[i] = __ldg(reinterpret_cast<const uint16_t*>(at) + 2 * i);
    }
  }

  // `at` is that of `start`, or whole pieces away from it.
  __device__ Word<T> finish(const T* at) const {
    const uint32_t bytes = reinterpret_cast<uintptr_t>(at);
    uint32_t bits[5];
#pragma unroll
    for (int i = 0; i < 5; ++i) bits[i] = bytes & 4 ? bits_[i + 1] : bits_[i];
    Word<T> word;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      word.bits[i] = sizeof(T) == 4 ? bits[i] : __funnelshift_r(bits[i], bits[i + 1], 8 * bytes);
    return word;
  }

 private:
  static constexpr int kInts = 6, kPerInt = 4 / sizeof(T);

  uint32_t bits_[kInts];
};

}  // namespace kg
