// What the bindings call.
#pragma once

#include "../common/views.h"

namespace kg::dirichlet {

// The sums of each row that its gradient needs. N is in two parts, since the first is mostly
// enough.
struct Totals {
  double* alpha;
  float *counts, *counts_rest;
};

struct Forward {
  Matrix counts;
  Vector log_alpha;
  float* log_likelihood;
  Totals totals;  // null when no gradient will be asked for
};

struct Backward {
  Vector grad;
  Matrix counts;
  Vector log_alpha;
  Totals totals;
  float* grad_counts;  // null when it is not wanted
  float* grad_log_alpha;
};

void forward(const Forward& args, Stream stream);

void backward(const Backward& args, Scratch& scratch, Stream stream);

}  // namespace kg::dirichlet
