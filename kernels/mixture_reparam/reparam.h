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
  // For the backward pass, and null without one: each row's component, and its log of
  // pi[k] N(z; mu[k], var[k]) for every k.
  int64_t* chosen;
  float* log_joint;
};

struct Backward {
  Mixture mixture;
  Matrix grad_z;
  Vector grad_log_q;
  const float *z, *log_q, *log_joint;
  const int64_t* chosen;
  float *grad_mu, *grad_log_var, *grad_logits;
  double* partials;  // `chunks` rows of one value per logit
  int64_t chunks;
};

void forward(const Forward& args, Stream stream);

int64_t backward_chunks(int64_t rows);

void backward(const Backward& args, Stream stream);

}  // namespace kg::reparam
