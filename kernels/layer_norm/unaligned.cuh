// Words that start at any element, or that end early. These touch no byte outside the elements.
#pragma once

#include "../common/element.cuh"

namespace kg::norm {

template <typename T>
__device__ bool starts_inside_a_pair(const T* first) {
  return sizeof(T) == 2 && reinterpret_cast<uintptr_t>(first) % 4;
}

// The first `count` elements of a word, and zeros after them.
template <typename T>
__device__ Word<T> load_part(const T* first, int count) {
  return Word<T>::gather([&](int i) { return i < count ? first[i] : T(0.0f); });
}

template <typename T>
__device__ Word<T> load_unaligned(const T* first, int count) {
  if (count < Word<T>::kSize) return load_part(first, count);
  if (!starts_inside_a_pair(first)) {
    const uint32_t* at = reinterpret_cast<const uint32_t*>(first);
    return {{at[0], at[1], at[2], at[3]}};
  }
  const uint16_t* ends = reinterpret_cast<const uint16_t*>(first);
  const uint32_t* inner = reinterpret_cast<const uint32_t*>(ends + 1);
  return {{__byte_perm(ends[0], inner[0], 0x5410), __funnelshift_r(inner[0], inner[1], 16),
           __funnelshift_r(inner[1], inner[2], 16), __funnelshift_r(inner[2], ends[7], 16)}};
}

template <typename T>
__device__ void store_unaligned(const Word<T>& word, T* first, int count) {
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  constexpr int kSize = Word<T>::kSize, kInPiece = kSize / 4;
  const auto store = [&](int i) {
    reinterpret_cast<Bits*>(first)[i] = word.bits[i / kInPiece] >> i % kInPiece * 16;
  };
  if (count < kSize) {
#pragma unroll
    for (int i = 0; i < kSize - 1; ++i) {
      if (i < count) store(i);
    }
  } else if (starts_inside_a_pair(first)) {
    store(0), store(kSize - 1);
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      reinterpret_cast<uint32_t*>(first + 1)[i] =
          __funnelshift_r(word.bits[i], word.bits[i + 1], 16);
    }
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) reinterpret_cast<uint32_t*>(first)[i] = word.bits[i];
  }
}

}  // namespace kg::norm
