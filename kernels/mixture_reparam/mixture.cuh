// Reading a mixture's parameters, for both passes.
#pragma once

#include "../common/fast_math.cuh"
#include "../common/quad.cuh"
#include "../common/team.cuh"
#include "reparam.h"

namespace kg::reparam {

constexpr int kComponentsInFlight = 4;
constexpr float kLogTwoPi = 1.8378770664093453f;

__device__ inline float std_of(float log_var) { return fast_exp2(log_var * (0.5f * kLog2E)); }

// Four columns of one component.
struct Gaussian {
  Quad mu, log_var;

  __device__ float std(int i) const { return std_of(log_var[i]); }
  __device__ float inverse_std(int i) const { return std_of(-log_var[i]); }
};

template <bool kPacked>
__device__ Gaussian load_gaussian(const Mixture& m, int64_t row, int64_t k, int64_t col) {
  const auto load = [&](const Cube& c) {
    const float* layer = c.data + row * c.row_stride + k * c.layer_stride;
    return stream_quad<kPacked>(layer + column_offset<kPacked>(col, c.col_stride), c.col_stride,
                                c.cols - col);
  };
  return {load(m.mu), load(m.log_var)};
}

// The component `step` places after `chosen`, going round.
__device__ inline int component_after(int chosen, int step, int components) {
  return step < components - chosen ? chosen + step : step - (components - chosen);
}

__device__ inline float logit(const Mixture& m, int64_t k) {
  return m.logits.data ? m.logits.data[k * m.logits.stride] : 0.0f;
}

// log softmax(logits), worked out by a whole team.
struct LogWeights {
  float top = 0, log_sum = 0;

  __device__ LogWeights(const Mixture& m, const Team& team) {
    if (!m.logits.data) return;
    LogSumExp own;
#pragma unroll 1
    for (int k = team.lane; k < m.logits.size; k += team.size) own.add(logit(m, k));
    top = team.combine(own.top, Max{});
    log_sum = fast_log(team.combine(own.sum * fast_exp(own.top - top), Add{}));
  }

  __device__ float of(const Mixture& m, int k) const { return logit(m, k) - top - log_sum; }

  // A row draws one ticket, and so a component. Sums of whole numbers are the same in any order.
  __device__ uint64_t tickets(const Mixture& m, int k) const {
    return __float2ull_rn(0x1p32f * fast_exp(logit(m, k) - top));
  }
};

// Whether the rows are contiguous, and each fits in shared memory.
bool fits_tiles(const Mixture& m);
void forward_in_tiles(const Forward& args, Stream stream);

}  // namespace kg::reparam
