// Branch-free log-gamma and digamma for x > 0: shift x up by four, then use Stirling's series.
//
//   lgamma(x)  = lgamma(x + 4) - log(x (x+1) (x+2) (x+3))
//   digamma(x) = digamma(x + 4) - 1/x - 1/(x+1) - 1/(x+2) - 1/(x+3)
//
// With u = x (x+3), the product is u (u+2) and the four fractions are (2x+3) (1/u + 1/(u+2)).
#pragma once

#include "elementary.cuh"

namespace kg::dirichlet {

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

// lgamma(x) + x up to a constant, in units of kLiftedUnit. It is above 2 for all x > 0, and its
// rounding error is a few ulp. The absolute values make the product negative, and the result NaN,
// for any x < 0.
template <typename Real>
constexpr Real kLiftedUnit = sizeof(Real) == 4 ? kLn2 : 1;

// A shift of two is enough for float32, with a polynomial fitted to the series within 3e-8.
__device__ inline float lifted_lgamma(float x) {
  const float y = x + 2.0f, r = fast_reciprocal(y);
  float rest = fmaf(r, 6.8730842e-4f * kLog2E, -3.0128071e-3f * kLog2E);
  rest = fmaf(r, rest, 3.3694504e-5f * kLog2E);
  rest = fmaf(r, rest, 8.3331789e-2f * kLog2E);
  return fmaf(x + 1.5f, fast_log2(y), fmaf(r, rest, -fast_log2(x * fabsf(x + 1.0f))));
}

__device__ inline double lifted_lgamma(double x) {
  const double u = x * fabs(x + 3.0), y = x + 4.0;
  return fma(x + 3.5, logarithm(y), stirling_rest(reciprocal(y)) - logarithm(u * fabs(u + 2.0)));
}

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

template <typename Real>
struct Digamma {
  Real value;  // digamma(a + n)
  Real step;   // digamma(a + n) - digamma(a), with no cancellation however small n is
};

// Digamma at a + n for a fixed a and many n.
template <typename Real>
struct DigammaFrom;

template <>
struct DigammaFrom<double> {
  double a, inverse, log_base, rest;
  // 1/(a+i) - 1/(x+i) = n / ((a+i) (x+i)). Over i of 0 and 3 that adds up to n (outer[0] x +
  // outer[1]) / u, and over i of 1 and 2 to n (inner[0] x + inner[1]) / (u+2).
  double outer[2], inner[2];

  // digamma(y) - log y + 1/(2y) for y >= 4, given r = 1/y. Error below 2e-9.
  __device__ static double series(double r) {
    const double s = r * r;
    return ((((-1.0 / 132 * s + 1.0 / 240) * s - 1.0 / 252) * s + 1.0 / 120) * s - 1.0 / 12) * s;
  }

  __device__ explicit DigammaFrom(double a)
      : a(a), inverse(reciprocal(a + 4)), log_base(logarithm(a + 4)), rest(series(inverse)) {
    const double c[] = {reciprocal(a), reciprocal(a + 1), reciprocal(a + 2), reciprocal(a + 3)};
    outer[0] = c[0] + c[3], outer[1] = 3 * c[0];
    inner[0] = c[1] + c[2], inner[1] = 2 * c[1] + c[2];
  }

  __device__ Digamma<double> at(double n) const {
    const double x = a + n, u = x * (x + 3), r = reciprocal(x + 4);
    const double by_u = reciprocal(u), by_v = reciprocal(u + 2);
    const double w = n * inverse, growth = logarithm(1 + w), moved = series(r);
    const double shifts =
        n * by_u * (outer[0] * x + outer[1]) + n * by_v * (inner[0] * x + inner[1]);
    return {log_base + growth + moved - r / 2 - (2 * x + 3) * (by_u + by_v),
            growth + (moved - rest) + w * r / 2 + shifts};
  }
};

// A shift of two is enough for float32: digamma(x) = log z + series(z) - 1/x - 1/(x+1), z = x +
// 3/2.
template <>
struct DigammaFrom<float> {
  float a, inverse, log_base, rest;
  float slope, offset;  // the two fractions change by n (slope x + offset) / (x (x+1))

  // Fitted within 8e-8, given r = 1/z. The last product is not fused, so that `rest` cancels it.
  __device__ static float series(float r) {
    const float s = r * r;
    return __fmul_rn(((-1.3576132e-3f * s + 3.2108984e-3f) * s - 7.2262346e-3f) * s + 4.1664692e-2f,
                     s);
  }

  __device__ explicit DigammaFrom(float a)
      : a(a),
        inverse(reciprocal(a + 1.5f)),
        log_base(logf(a + 1.5f)),
        rest(series(inverse)),
        slope(reciprocal(a) + reciprocal(a + 1)),
        offset(reciprocal(a)) {}

  __device__ Digamma<float> at(float n) const {
    const float x = a + n, by_u = reciprocal(fmaf(x, x, x)), moved = series(reciprocal(x + 1.5f));
    const float growth = log2_one_plus(n * inverse);
    return {fmaf(growth, kLn2, log_base) + fmaf(fmaf(-2, x, -1), by_u, moved),
            fmaf(n * by_u, fmaf(slope, x, offset), fmaf(growth, kLn2, moved - rest))};
  }
};

}  // namespace kg::dirichlet
