// The axes of a tensor that count its rows, whatever their number and strides.
#pragma once

#include "views.h"

namespace kg {

struct Axes {
  static constexpr int kMost = 24;
  int used = 0;
  int64_t sizes[kMost], strides[kMost];

  // Adds an axis that runs faster than those so far. It joins the last one where it can.
  void push(int64_t size, int64_t stride) {
    if (size == 1) return;
    if (used && strides[used - 1] == size * stride) {
      sizes[used - 1] *= size;
    } else if (used < kMost) {
      sizes[used++] = size;
    } else {
      fail("a view may have at most 24 axes that do not merge");
    }
    strides[used - 1] = stride;
  }

  int64_t count() const {
    int64_t total = 1;
    for (int i = 0; i < used; ++i) total *= sizes[i];
    return total;
  }

  bool strides_divide_by(int n) const {
    for (int i = 0; i < used; ++i) {
      if (strides[i] % n) return false;
    }
    return true;
  }

#ifdef __CUDACC__
  __device__ int64_t offset(int64_t index) const {
    int64_t total = 0;
#pragma unroll 1
    for (int i = used - 1; i > 0; --i) {
      total += index % sizes[i] * strides[i];
      index /= sizes[i];
    }
    return used ? total + index * strides[0] : 0;
  }
#endif
};

}  // namespace kg
