// The three floating-point types in memory, and the 16-byte words in which they move.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "views.h"

namespace kg {

using Half = __half;
using Bfloat16 = __nv_bfloat16;

template <typename T>
using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;

// Calls `f` with a value of the type that `dtype` names.
#pragma nv_exec_check_disable
template <typename F>
__host__ __device__ __forceinline__ void with_element(Dtype dtype, F f) {
  if (dtype == Dtype::kFloat32) return f(float{});
  if (dtype == Dtype::kFloat16) return f(Half{});
  f(Bfloat16{});
}

// Calls `f` with `flag` as a compile-time constant.
#pragma nv_exec_check_disable
template <typename F>
__host__ __device__ __forceinline__ void with_flag(bool flag, F f) {
  flag ? f(std::true_type{}) : f(std::false_type{});
}

// Rounds two values to a 16-bit type. The first goes into the low half.
template <typename T>
__device__ uint32_t round_pair(float first, float second) {
  if constexpr (std::is_same_v<T, Half>) {
    const __half2 pair = __floats2half2_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <typename T>
__device__ float half_of_pair(uint32_t pair, int which) {
  if constexpr (std::is_same_v<T, Half>) {
    return __half2float(__ushort_as_half(which ? pair >> 16 : pair));
  } else {
    return __uint_as_float(which ? pair & 0xffff0000u : pair << 16);
  }
}

template <typename T>
struct alignas(16) Word {
  static constexpr int kSize = 16 / sizeof(T);
  uint32_t bits[4];

  __device__ float operator[](int i) const {
    if constexpr (kSize == 4) {
      return __uint_as_float(bits[i]);
    } else {
      return half_of_pair<T>(bits[i / 2], i % 2);
    }
  }

  // `value(i)` gives element i.
  template <typename F>
  __device__ static Word of(F value) {
    Word word;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kSize == 4) {
        word.bits[i] = __float_as_uint(value(i));
      } else {
        word.bits[i] = round_pair<T>(value(2 * i), value(2 * i + 1));
      }
    }
    return word;
  }

  // The same, for elements that need no rounding.
  template <typename F>
  __device__ static Word gather(F element) {
    if constexpr (kSize == 4) {
      return of(element);
    } else {
      Word word;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Pair<T> pair(element(2 * i), element(2 * i + 1));
        word.bits[i] = reinterpret_cast<const uint32_t&>(pair);
      }
      return word;
    }
  }

  // The larger of each two elements, passing over NaN.
  __device__ Word larger(const Word& other) const {
    if constexpr (kSize == 4) {
      return of([&](int i) { return fmaxf((*this)[i], other[i]); });
    } else {
      Word word;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Pair<T> pair = __hmax2(reinterpret_cast<const Pair<T>&>(bits[i]),
                                     reinterpret_cast<const Pair<T>&>(other.bits[i]));
        word.bits[i] = reinterpret_cast<const uint32_t&>(pair);
      }
      return word;
    }
  }

  // For read-only data that no one reads twice.
  __device__ static Word stream(const T* first) {
    Word word;
    asm volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word.bits[0]), "=r"(word.bits[1]), "=r"(word.bits[2]), "=r"(word.bits[3])
                 : "l"(first));
    return word;
  }

  __device__ void store(T* first) const {
    *reinterpret_cast<uint4*>(first) = make_uint4(bits[0], bits[1], bits[2], bits[3]);
  }
};

}  // namespace kg
