// Strided float32 views, as the bindings hand them to the kernels. Strides count elements.
#pragma once

#include <cstdint>

namespace kg {

// The stream that a call runs on, opaque so that the bindings need no CUDA header.
using Stream = void*;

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

// A view is packed when each of its rows can be read in whole, aligned 16-byte pieces.
inline bool is_packed(const Vector& v) {
  return v.stride == 1 && v.size % 4 == 0 && reinterpret_cast<uintptr_t>(v.data) % 16 == 0;
}

inline bool is_packed(const Matrix& m) {
  return is_packed(Vector{m.data, m.cols, m.col_stride}) && m.row_stride % 4 == 0;
}

inline bool is_packed(const Cube& c) {
  return is_packed(Matrix{c.data, c.rows, c.cols, c.row_stride, c.col_stride}) &&
         c.layer_stride % 4 == 0;
}

}  // namespace kg
