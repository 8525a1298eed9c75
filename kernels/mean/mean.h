// out = Σ x / divisor, over one axis.
//
// The sum is a balanced binary tree over the position on that axis, in float32: neighbours first,
// then neighbouring pairs, and so on. Any aligned run of 2^n values is a subtree, so the work may
// be cut to suit the strides and the batch, and the bits stay the same.
#pragma once

#include "../common/axes.h"

namespace kg::mean {

// `kept` counts the results, which are contiguous.
struct Reduction {
  const void* data;
  Dtype dtype;
  int64_t count, length, stride;
  void* out;
  Dtype out_dtype;
  float divisor;
  Axes kept;
};

void reduce(Reduction reduction, Scratch& scratch, Stream stream);

}  // namespace kg::mean
