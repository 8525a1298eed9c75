// What the kernels share. Each launches one level of the tree, leaves in the reduction what remains
// to be summed, and returns the number of subtrees that each result then has.
#pragma once

#include "../common/element.cuh"
#include "mean.h"

namespace kg::mean {

__device__ inline void write_mean(const Reduction& r, int64_t index, float sum) {
  with_element(r.out_dtype,
               [&]<typename T>(T) { static_cast<T*>(r.out)[index] = T(sum / r.divisor); });
}

// Makes the subtrees the input of the next level. With `along`, those of one result are neighbours.
inline void continue_from(Reduction& r, const float* subtrees, int64_t parts, bool along) {
  r.data = subtrees, r.dtype = Dtype::kFloat32, r.length = parts;
  r.stride = along ? 1 : r.count;
  r.kept = {};
  r.kept.push(r.count, along ? parts : 1);
}

// These two take a contiguous input, and the second only one with few results after the summed
// axis.
int64_t sum_level_in_columns(Reduction& r, bool early, Scratch& scratch, Stream stream);
int64_t sum_level_in_tiles(Reduction& r, bool early, Scratch& scratch, Stream stream);

}  // namespace kg::mean
