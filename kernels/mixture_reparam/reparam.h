// What the bindings call.
#pragma once

#include "../common/views.h"

namespace kg::reparam {

struct Mixture {
  Cube mu, log_var;  // rows x components x columns
  Vector logits;     // data is null for a single Gaussian
};

struct Forward {
  Mixture mixture;
  const int64_t* seed;
  float *z, *log_q;
  // For the backward pass, and null without one: each row's component, and every component's
  // share of its density.
  int64_t* chosen;
  float* responsibilities;
};

struct Backward {
  Mixture mixture;
  Matrix grad_z;
  Vector grad_log_q;
  const float *z, *responsibilities;
  const int64_t* chosen;
  float *grad_mu, *grad_log_var, *grad_logits;
  double* partials;  // `chunks` rows of one value per logit
  int64_t chunks;
};

void forward(const Forward& args, Stream stream);

int64_t backward_chunks(int64_t rows);

void backward(const Backward& args, Stream stream);

}  // namespace kg::reparam
