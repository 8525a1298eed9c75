// Four neighbouring columns of a row, moved as one 16-byte word where the view is packed.
//
// A thread owns the same columns whether the view is packed or not, so a result does not depend
// on how its inputs lie in memory.
#pragma once

#include <cstdint>

namespace kg {

struct alignas(16) Quad {
  float v[4];
  __device__ float& operator[](int i) { return v[i]; }
  __device__ const float& operator[](int i) const { return v[i]; }
};

// `left` > 0 counts the columns from `first` to the row's end. Those past it read as zero.
template <bool kPacked>
__device__ Quad load_quad(const float* first, int64_t stride, int64_t left) {
  Quad quad;
  if constexpr (kPacked) {
    quad = *reinterpret_cast<const Quad*>(first);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = i < left ? first[i * stride] : 0.0f;
  }
  return quad;
}

// The same, for read-only data that no one reads twice: it leaves L1 to the data that is reused.
template <bool kPacked>
__device__ Quad stream_quad(const float* first, int64_t stride, int64_t left) {
  if constexpr (!kPacked) return load_quad<false>(first, stride, left);
  Quad q;
  asm volatile("ld.global.nc.L1::no_allocate.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(q[0]), "=f"(q[1]), "=f"(q[2]), "=f"(q[3])
               : "l"(first));
  return q;
}

template <bool kPacked>
__device__ void store_quad(float* first, const Quad& quad, int64_t left) {
  if constexpr (kPacked) {
    *reinterpret_cast<Quad*>(first) = quad;
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < left) first[i] = quad[i];
    }
  }
}

// The offset of column `col`, with no multiplication where the stride is known to be one.
template <bool kPacked>
__device__ int64_t column_offset(int64_t col, int64_t stride) {
  return kPacked ? col : col * stride;
}

}  // namespace kg
