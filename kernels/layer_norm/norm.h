// y = (x - mean) × rstd × weight + bias along each row, with rstd = 1 / √(variance + eps).
// An RMS norm is not centred: it takes the mean as zero.
#pragma once

#include "../common/axes.h"

namespace kg::norm {

// Rows of whole words must each be contiguous and aligned. Any others must be one aligned run of
// memory. The result is contiguous, and the weight and the bias are contiguous and aligned too.
struct Rows {
  const void *data, *weight, *bias;  // the last two may be null
  Dtype dtype;
  int64_t count, cols;
  float eps;
  bool centred;
  void* out;
  float *means, *rstds;  // of each row, or null if they are not wanted
  Axes axes;
  float share = 1.0f / cols;
};

inline bool are_whole_words(int64_t cols, Dtype dtype) { return cols * bytes_of(dtype) % 16 == 0; }

void normalise(const Rows& rows, Scratch& scratch, Stream stream);

// For rows that are not whole words, up to this width.
constexpr int kLongestShortRow = 512;
void normalise_short(const Rows& rows, Stream stream);

}  // namespace kg::norm
