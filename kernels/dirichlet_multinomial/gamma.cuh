// Branch-free log-gamma and digamma for x > 0: shift x up by four, then use Stirling's series.
//
//   lgamma(x)  = lgamma(x + 4) - log(x (x+1) (x+2) (x+3))
//   digamma(x) = digamma(x + 4) - 1/x - 1/(x+1) - 1/(x+2) - 1/(x+3)
//
// With u = x (x+3), the product is u (u+2) and the four fractions are (2x+3) (1/u + 1/(u+2)).
#pragma once

#include "../common/fast_math.cuh"

namespace kg::dirichlet {

__device__ inline float reciprocal(float x) { return fast_reciprocal(x); }
__device__ inline double reciprocal(double x) { return 1.0 / x; }

__device__ inline float exponential(float x) { return fast_exp(x); }
__device__ inline double exponential(double x) { return exp(x); }

// lgamma(y) - (y - 1/2) log y + y - log(2 pi)/2 for y >= 4, given r = 1/y. Error below 1e-10.
template <typename Real>
__device__ Real stirling_rest(Real r) {
  const Real s = r * r;
  Real p = Real(-691.0 / 360360);
  p = p * s + Real(1.0 / 1188);
  p = p * s + Real(-1.0 / 1680);
  p = p * s + Real(1.0 / 1260);
  p = p * s + Real(-1.0 / 360);
  return (p * s + Real(1.0 / 12)) * r;
}

// lgamma(x) + x up to a constant, in units of `kUnit`. `largest` bounds the terms that were added,
// and so the rounding error. Equal arguments give equal bits: a count of zero contributes nothing.
// The absolute values make the product negative, and the result NaN, for any x < 0.
template <typename Real>
struct LiftedLgamma;

template <>
struct LiftedLgamma<float> {
  static constexpr float kUnit = kLn2;
  float value, largest;

  __device__ explicit LiftedLgamma(float x) {
    const float u = __fmul_rn(x, fabsf(x + 3.0f)), y = x + 4.0f, r = fast_reciprocal(y);
    // Two terms, fitted to the series on y >= 4 within 5e-8.
    const float rest = fmaf(r * r, -0.00271871f * kLog2E, 0.08333243f * kLog2E);
    largest = __fmul_rn(x + 3.5f, fast_log2(y));
    value = __fadd_rn(largest, fmaf(rest, r, -fast_log2(u * fabsf(u + 2.0f))));
  }
};

template <>
struct LiftedLgamma<double> {
  static constexpr double kUnit = 1.0;
  double value, largest = 0.0;

  __device__ explicit LiftedLgamma(double x) {
    const double u = __dmul_rn(x, fabs(x + 3.0)), y = x + 4.0;
    value = fma(x + 3.5, log(y), __dsub_rn(stirling_rest(1.0 / y), log(u * fabs(u + 2.0))));
  }
};

// lgamma(a + n) - lgamma(a) + n, arranged so that nothing cancels when a is large.
template <typename Real>
__device__ Real lifted_lgamma_step(Real a, Real n) {
  Real shifts = 1;
#pragma unroll
  for (int i = 0; i < 4; ++i) shifts *= 1 + n * reciprocal(a + i);
  const Real b = a + 4, r = reciprocal(b);
  const Real rest = stirling_rest(reciprocal(b + n)) - stirling_rest(r);
  return (b - Real(0.5)) * log1p(n * r) + n * log(b + n) + (rest - log(shifts));
}

// digamma(x) - log(x + 4). Error below 2e-9.
template <typename Real>
__device__ Real digamma_rest(Real x) {
  const Real u = x * (x + 3), r = reciprocal(x + 4), s = r * r;
  Real p = Real(-1.0 / 132);
  p = p * s + Real(1.0 / 240);
  p = p * s + Real(-1.0 / 252);
  p = p * s + Real(1.0 / 120);
  p = p * s + Real(-1.0 / 12);
  return (p * r - Real(0.5)) * r - (2 * x + 3) * (reciprocal(u) + reciprocal(u + 2));
}

// log(1 + w). The hardware logarithm's error is absolute, so small w takes the series.
__device__ inline float log_one_plus(float w) {
  const float series = w * (1.0f + w * (-0.5f + w * (1.0f / 3 + w * (-0.25f + w * 0.2f))));
  return fabsf(w) < 0.0625f ? series : fast_log(1.0f + w);
}

__device__ inline double log_one_plus(double w) { return log1p(w); }

// Digamma at a + n for a fixed a and many n.
template <typename Real>
struct DigammaFrom {
  Real a, inverse, log_base, rest;

  struct At {
    Real value;  // digamma(a + n)
    Real step;   // digamma(a + n) - digamma(a), with no cancellation when a is large
  };

  DigammaFrom() = default;

  __device__ explicit DigammaFrom(Real a)
      : a(a), inverse(reciprocal(a + 4)), log_base(log(a + 4)), rest(digamma_rest(a)) {}

  __device__ At at(Real n) const {
    const Real growth = log_one_plus(n * inverse), moved = digamma_rest(a + n);
    return {log_base + growth + moved, growth + (moved - rest)};
  }
};

}  // namespace kg::dirichlet
