// The special-function unit's instructions: one cycle to issue, about 2^-22 of error.
#pragma once

#include <cfloat>

namespace kg {

constexpr float kLog2E = 1.4426950408889634f;
constexpr float kLn2 = 0.6931471805599453f;

__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_log2(float x) {
  float y;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline double double_reciprocal(double x) {
  double r;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(x));
  const double miss = fma(-x, r, 1.0);  // below 2^-19, so its cube is lost in rounding
  return fma(r, fma(miss, miss, miss), r);
}

__device__ inline float fast_sqrt(float x) {
  float y;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_exp(float x) { return fast_exp2(x * kLog2E); }

__device__ inline float fast_log(float x) { return fast_log2(x) * kLn2; }

// log(sum of exp(x)) over the values added so far, which may include -inf.
struct LogSumExp {
  float top = -FLT_MAX;
  float sum = 0.0f;

  __device__ void add(float x) {
    const float raised = fmaxf(top, x);
    sum = fmaf(sum, fast_exp(top - raised), fast_exp(x - raised));
    top = raised;
  }

  __device__ float value() const { return top + fast_log(sum); }
};

}  // namespace kg
