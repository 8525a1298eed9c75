// 1/x, exp and log for positive, finite arguments, without the library's branches for the others.
#pragma once

#include "../common/fast_math.cuh"

namespace kg::dirichlet {

__device__ inline float reciprocal(float x) { return fast_reciprocal(x); }

__device__ inline double reciprocal(double x) { return double_reciprocal(x); }

__device__ inline float exponential(float x) { return fast_exp(x); }

__device__ inline double exponential(double x) { return exp(x); }

// In constant memory, an instruction can take them as operands.
static __constant__ double kAtanhSeries[] = {2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9,
                                             2.0 / 7,  2.0 / 5,  2.0 / 3,  2.0};

// x = 2^e m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)). NaN outside the domain.
__device__ inline double logarithm(double x) {
  constexpr int kRootHalf = 0x3fe6a09e, kInfinity = 0x7ff00000;
  const int high = __double2hiint(x), e = (high - kRootHalf) >> 20;
  const int scaled = 0 < high && high < kInfinity ? high - e * (1 << 20) : INT_MAX;
  const double m = __hiloint2double(scaled, __double2loint(x));
  const double s = (m - 1.0) * reciprocal(m + 1.0), square = s * s;
  double series = kAtanhSeries[0];
#pragma unroll
  for (int i = 1; i < 9; ++i) series = fma(series, square, kAtanhSeries[i]);
  return fma(static_cast<double>(e), 0.6931471805599453, series * s);
}

// log2(1 + w). The hardware logarithm's error is absolute, so small w takes a fitted series.
__device__ inline float log2_one_plus(float w) {
  float series = fmaf(w, -0.2508164f * kLog2E, 0.33398606f * kLog2E);
  series = fmaf(w, fmaf(w, series, -0.4999992f * kLog2E), kLog2E);
  return fabsf(w) < 0.0625f ? w * series : fast_log2(1.0f + w);
}

}  // namespace kg::dirichlet
