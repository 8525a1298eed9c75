// What a thread of mean.cu reads at once. `left` counts the values from there to the row's end, and
// those past it read as zero.
#pragma once

#include "../common/element.cuh"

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

  __device__ void start(const T* at, int left) { held = left > 0 ? Word<T>::stream(at) : Word<T>{}; }
  __device__ float operator[](int i) const { return held[i]; }
};

// The values lie in two aligned words. The second is the next lane's first, so L1 has it.
template <typename T>
struct Load<T, Form::kShifted> {
  static constexpr int kSize = Word<T>::kSize;
  Word<T> held;

  __device__ static uint4 word(const T* at, int left, int which) {
    const auto* words = reinterpret_cast<const uint4*>(at - reinterpret_cast<uintptr_t>(at) % 16 / sizeof(T));
    return left >= 2 * kSize ? __ldg(words + which) : uint4{};
  }

  __device__ void start(const T* at, int left) { reinterpret_cast<uint4&>(held) = word(at, left, 0); }

  // Before the values are used. Near the row's end, it reads them one by one.
  __device__ void shift(const T* at, int left) {
    const int bytes = reinterpret_cast<uintptr_t>(at) % 16;
    const uint4 second = word(at, left, 1);
    uint32_t bits[] = {held.bits[0], held.bits[1], held.bits[2], held.bits[3], second.x, second.y, second.z, second.w};
#pragma unroll
    for (int i = 0; i < 6; ++i) bits[i] = bytes & 8 ? bits[i + 2] : bits[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) bits[i] = bytes & 4 ? bits[i + 1] : bits[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) held.bits[i] = kSize == 4 ? bits[i] : __funnelshift_r(bits[i], bits[i + 1], bytes % 4 * 8);
    if (0 < left && left < 2 * kSize) held = Word<T>::gather([&](int i) { return i < left ? at[i] : T(0.0f); });
  }

  __device__ float operator[](int i) const { return held[i]; }
};

}  // namespace kg::mean
