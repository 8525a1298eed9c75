// The arithmetic of a softmax that is taken piece by piece. Every rounding is written out, so that
// the compiler cannot fuse it differently in two kernels.
#pragma once

#include "../common/fast_math.cuh"
#include "layout.cuh"

namespace kg::attention {

// What turns a difference of scores into an exponent of two.
__device__ inline float rate_of(const Problem& p) { return __fmul_rn(p.scale, kLog2E); }

// Exactly 1 for the top score, however large it is, and 0 for a hidden key.
__device__ inline float weight_of(float score, float top, float rate) {
  return fast_exp2(__fmul_rn(__fsub_rn(score, top), rate));
}

// The factors that bring two sums of values to the same top score.
struct Blend {
  float earlier, later;

  __device__ float operator()(float a, float b) const {
    return __fmaf_rn(b, later, __fmul_rn(a, earlier));
  }
};

// A row's top score, and the sum of its weights relative to that. The top starts finite, so keys
// that are all hidden change nothing.
struct alignas(8) Weights {
  float top = -FLT_MAX, sum = 0;

  // Takes in a new top score, and returns the factor for what was summed before.
  __device__ float raise(float score, float rate) {
    const float raised = fmaxf(top, score), factor = weight_of(top, raised, rate);
    top = raised, sum = __fmul_rn(sum, factor);
    return factor;
  }

  // Takes in the next segment.
  __device__ Blend fold(Weights next, float rate) {
    const float raised = fmaxf(top, next.top);
    const Blend blend{weight_of(top, raised, rate), weight_of(next.top, raised, rate)};
    top = raised, sum = blend(sum, next.sum);
    return blend;
  }

  // A row that sees no key gives zeros. Adding zero clears the sign of -0.
  __device__ float normalise(float value) const {
    return __fmaf_rn(value, sum == 0 ? 0.0f : fast_reciprocal(sum), 0.0f);
  }

  __device__ float log_sum(float rate) const {
    return sum == 0 ? INFINITY : __fmaf_rn(top, rate, fast_log2(sum));
  }
};

// What the backward pass needs to know of a query.
struct alignas(16) QueryFacts {
  float log_sum = INFINITY;
  float mean = 0;  // of the gradients of its weights, which is out · grad_out
  Span span{};

  // The limit keeps the rounding of huge scores from giving an infinite share.
  __device__ float share(float score, float rate) const {
    const float exponent = __fmaf_rn(score, rate, -log_sum);
    return fast_exp2(exponent > 0 ? 0.0f : exponent);
  }
};

void attend_plainly(const Problem& p, Stream stream);
void attend_on_tensor_cores(const Problem& p, Scratch& scratch, Stream stream);

void differentiate_plainly(const Problem& p, const Gradients& g, const QueryFacts* facts,
                           Stream stream);
void differentiate_on_tensor_cores(const Problem& p, const Gradients& g, const QueryFacts* facts,
                                   Stream stream);

}  // namespace kg::attention
