// What the bindings call.
#pragma once

#include "../common/views.h"

namespace kg::dirichlet {

// The sums of a row that its gradient needs.
struct Totals {
  double counts, alpha;
};

struct Forward {
  Matrix counts;
  Vector log_alpha;
  float* log_likelihood;
  Totals* totals;  // null when no gradient will be asked for
};

struct Backward {
  Vector grad;
  Matrix counts;
  Vector log_alpha;
  const Totals* totals;
  float* grad_counts;  // null when it is not wanted
  float* grad_log_alpha;
  double* partials;  // `chunks` rows of one value per column, if there are several
  int64_t chunks;
};

void forward(const Forward& args, Stream stream);

int64_t backward_chunks(int64_t rows, int64_t cols);

void backward(const Backward& args, Stream stream);

}  // namespace kg::dirichlet
