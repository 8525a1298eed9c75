// What a thread of mean.cu reads at once. `left` counts the values from there to the row's end, and
// those past it read as zero.
#pragma once

#include "../common/element.cuh"
#include "../common/team.cuh"

namespace kg::mean {

// One element, an aligned word, or a word's worth of neighbours that start anywhere.
enum class Form { kSingle, kPacked, kShifted };

template <typename T, Form kForm>
struct Load {
  static constexpr int kSize = 1;
  T held;

  __device__ void start(const T* at, int left) { held = left > 0 ? *at : T(0.0f); }
  __device__ float operator[](int) const { return held; }
};

template <typename T>
struct Load<T, Form::kPacked> {
  static constexpr int kSize = Word<T>::kSize;
  Word<T> held;

  __device__ void start(const T* at, int left) {
    held = left > 0 ? Word<T>::stream(at) : Word<T>{};
  }
  __device__ float operator[](int i) const { return held[i]; }
};

// The values lie in two aligned words, of which the next lane reads the second.
template <typename T>
struct Load<T, Form::kShifted> {
  static constexpr int kSize = Word<T>::kSize;
  Word<T> held;

  __device__ void start(const T* at, int left) {
    held = left >= kSize ? Word<T>::stream(at - reinterpret_cast<uintptr_t>(at) % 16 / sizeof(T))
                         : Word<T>{};
  }

  // For a whole warp, before the values are used. `next` is the first lane's next load. Near the
  // row's end, it reads the values one by one.
  __device__ void shift(const T* at, int left, const Load& next) {
    const int bytes = reinterpret_cast<uintptr_t>(at) % 16;
    uint32_t bits[8];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bits[i] = held.bits[i];
      bits[4 + i] = __shfl_sync(kAllLanes, threadIdx.x % kWarp ? bits[i] : next.held.bits[i],
                                threadIdx.x + 1);
    }
#pragma unroll
    for (int i = 0; i < 6; ++i) bits[i] = bytes & 8 ? bits[i + 2] : bits[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) bits[i] = bytes & 4 ? bits[i + 1] : bits[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) held.bits[i] = __funnelshift_r(bits[i], bits[i + 1], bytes % 4 * 8);
    if (0 < left && left < 2 * kSize)
      held = Word<T>::gather([&](int i) { return i < left ? at[i] : T(0.0f); });
  }

  __device__ float operator[](int i) const { return held[i]; }
};

}  // namespace kg::mean
