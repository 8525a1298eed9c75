// Words that start at any element. These touch no byte outside the word.
#pragma once

#include "../common/element.cuh"

namespace kg::norm {

template <typename T>
__device__ bool starts_inside_a_pair(const T* first) {
  return sizeof(T) == 2 && reinterpret_cast<uintptr_t>(first) % 4;
}

template <typename T>
__device__ Word<T> load_unaligned(const T* first) {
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
__device__ void store_unaligned(const Word<T>& word, T* first) {
  if (!starts_inside_a_pair(first)) {
#pragma unroll
    for (int i = 0; i < 4; ++i) reinterpret_cast<uint32_t*>(first)[i] = word.bits[i];
    return;
  }
  uint16_t* ends = reinterpret_cast<uint16_t*>(first);
  uint32_t* inner = reinterpret_cast<uint32_t*>(ends + 1);
  ends[0] = word.bits[0], ends[7] = word.bits[3] >> 16;
#pragma unroll
  for (int i = 0; i < 3; ++i) inner[i] = __funnelshift_r(word.bits[i], word.bits[i + 1], 16);
}

}  // namespace kg::norm
