// What the bindings call, and what the kernels of this folder hand each other.
#pragma once

#include "../common/views.h"

namespace kg::importance {

struct Problem {
  Matrix samples;
  Vector mix_weights;
  Matrix mix_mus, mix_stds;
  Vector q_mu, q_std;
};

// What the blocks of the first pass leave. A block's weights are w = 2^(log2 weight - top), and its
// row of `sums` holds the sums of w and w^2, then that of w x for each column.
struct Partials {
  int64_t blocks;
  double* tops;  // in float32, a log-weight of 1e10 would be too far from its top for exp2
  float* sums;
};

enum Field { kWeightSum, kSquareSum, kFields };

// The top of a block that has met no weight yet: finite, so that differences with it are too.
constexpr float kLowestTop = -0x1.fffffep127f;

struct Pass {
  int64_t (*blocks)(const Problem& problem);
  void (*launch)(const Problem& problem, const Partials& partials, Stream stream);
};

constexpr int kNarrowDim = 128, kNarrowComponents = 8;

extern const Pass kNarrow;   // up to kNarrowDim columns and kNarrowComponents components
extern const Pass kGeneral;  // any problem

void merge(const Partials& partials, int64_t dim, float* mean, float* ess, Stream stream);

}  // namespace kg::importance
