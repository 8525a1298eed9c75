// Moves a run of words in a warp's registers by less than a word. Lane l holds word 32 n + l in
// `words[n]`.
#pragma once

#include "../common/element.cuh"
#include "../common/team.cuh"

namespace kg::norm {

// Each of the first `count` words loses its first `elements`, and gains those of the next word.
template <typename T, int kWords>
__device__ __forceinline__ void shift_down(Word<T> (&words)[kWords], int count, int elements) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll 1
  for (int bits = 8 * sizeof(T) * elements; bits > 0; bits -= 32) {  // a step moves up to 32
#pragma unroll
    for (int n = 0; n < kWords; ++n) {
      if (n * kWarp > count) break;
      uint32_t (&own)[4] = words[n].bits;
      const uint32_t given = lane == 0 && n + 1 < kWords ? words[n + 1].bits[0] : own[0];
      const uint32_t next = __shfl_sync(kAllLanes, given, lane + 1);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        own[i] = __funnelshift_rc(own[i], i < 3 ? own[i + 1] : next, bits);
    }
  }
}

}  // namespace kg::norm
