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

// A block's partial result is one row of doubles: these three, then the sum of w x for each column.
// Its weights are w = 2^(log2 weight - top). A float32 top could lie too far from a log-weight of
// 1e10 for exp2.
enum Field { kTop, kWeightSum, kSquareSum, kFields };

// The top of a block that has met no weight yet: finite, so that differences with it are too.
constexpr float kLowestTop = -0x1.fffffep127f;

constexpr float kRootHalfLog2E = 0.8493218002880191f, kLargestShift = 32;

// The first pass: `blocks` partial results.
struct Pass {
  int64_t (*blocks)(const Problem& problem);
  void (*launch)(const Problem& problem, int64_t blocks, double* partials, Scratch& scratch,
                 Stream stream);
};

// The pass that suits the problem's sizes.
const Pass& pass_for(const Problem& problem);

extern const Pass kGeneral;

void merge(const double* partials, int64_t blocks, int64_t dim, float* mean, float* ess,
           Stream stream);

}  // namespace kg::importance
