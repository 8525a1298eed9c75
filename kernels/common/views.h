// Strided views, as the bindings hand them to the kernels. Strides count elements.
#pragma once

#include <cstdint>

namespace kg {

// The stream that a call runs on, opaque so that the bindings need no CUDA header.
using Stream = void*;

// Ends the call with a RuntimeError. Defined in binding.h: <stdexcept> costs nvcc a second a file.
[[noreturn]] void fail(const char* cause);

struct Scratch {
  // Device memory that lasts until the call's kernels have run.
  virtual void* take(int64_t bytes) = 0;
};

enum class Dtype { kFloat32, kFloat16, kBfloat16 };

constexpr int bytes_of(Dtype dtype) { return dtype == Dtype::kFloat32 ? 4 : 2; }

#ifdef __CUDACC__
__host__ __device__
#endif
    inline bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

struct Vector {
  const float* data;
  int64_t size, stride;
};

struct Matrix {
  const float* data;
  int64_t rows, cols, row_stride, col_stride;
};

struct Cube {
  const float* data;
  int64_t rows, layers, cols, row_stride, layer_stride, col_stride;
};

// The shape of a contiguous tensor that is reduced over its middle axis.
struct Slabs {
  int64_t before, length, after;
};

// A view is packed when each of its rows can be read in whole, aligned 16-byte pieces.
inline bool is_packed(const Vector& v) {
  return v.stride == 1 && v.size % 4 == 0 && is_aligned(v.data);
}

inline bool is_packed(const Matrix& m) {
  return is_packed(Vector{m.data, m.cols, m.col_stride}) && m.row_stride % 4 == 0;
}

inline bool is_packed(const Cube& c) {
  return is_packed(Matrix{c.data, c.rows, c.cols, c.row_stride, c.col_stride}) &&
         c.layer_stride % 4 == 0;
}

}  // namespace kg
