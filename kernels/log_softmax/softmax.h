// y = x - max x - log Σ exp(x - max x) along each row, or the exponential of that.
#pragma once

#include "../common/axes.h"

namespace kg::softmax {

// Each row is contiguous, and so is the result, which is in the dtype of x or, with `widen`, in
// float32.
struct Rows {
  const void* data;
  Dtype dtype;
  int64_t count, cols;
  void* out;
  bool widen, logarithm;
  Axes axes;
};

// The rows run along the middle axis. The result has the dtype and the layout of x.
struct RowsOfSlabs {
  const void* data;
  Dtype dtype;
  Slabs shape;
  void* out;
  bool logarithm;
};

// Both give a row the same bits.
void normalise(const Rows& rows, Scratch& scratch, Stream stream);
void normalise(const RowsOfSlabs& rows, Scratch& scratch, Stream stream);

}  // namespace kg::softmax
