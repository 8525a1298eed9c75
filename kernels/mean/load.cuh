// What a thread of mean.cu reads at once. `left` counts the values that may be read from there on,
// and those past them read as zero. `finish` comes before the values are used.
#pragma once

#include "../common/unaligned.cuh"

namespace kg::mean {

// One element, an aligned word, or a word's worth of neighbours that start anywhere.
enum class Form { kSingle, kPacked, kShifted };

template <typename T, Form kForm>
struct Load {
  static constexpr int kSize = 1;
  T held;

  __device__ void start(const T* at, int left) { held = left > 0 ? *at : T(0.0f); }
  __device__ void finish(const T*) {}
  __device__ float operator[](int) const { return held; }
};

template <typename T>
struct Load<T, Form::kPacked> {
  static constexpr int kSize = Word<T>::kSize;
  Word<T> held;

  __device__ void start(const T* at, int left) {
    held = left > 0 ? Word<T>::stream(at) : Word<T>{};
  }
  __device__ void finish(const T*) {}
  __device__ float operator[](int i) const { return held[i]; }
};

template <typename T>
struct Load<T, Form::kShifted> {
  static constexpr int kSize = Word<T>::kSize;
  UnalignedWord<T> pieces;
  Word<T> held;

  __device__ void start(const T* at, int left) { pieces.start(at, left); }
  __device__ void finish(const T* at) { held = pieces.finish(at); }
  __device__ float operator[](int i) const { return held[i]; }
};

}  // namespace kg::mean
