// Most counts are small whole numbers, so a thread works out digamma(a + n) - digamma(a) for those
// once. Looking one up takes a quarter of the instructions.
#pragma once

#include "../common/team.cuh"
#include "gamma.cuh"

namespace kg::dirichlet {

constexpr int kTableSize = 16;

template <typename Real>
class StepTable {
 public:
  // `shared` has room for kTableSize values for each thread. Without `wanted` it has no counts.
  __device__ StepTable(Real* shared, const DigammaFrom<Real>& digamma, bool wanted)
      : own_(shared + threadIdx.x / kWarp * kWarp * kTableSize + threadIdx.x % kWarp),
        used_(wanted) {
    if (!wanted) return;
#pragma unroll 2
    for (int n = 0; n < kTableSize; ++n) own_[n * kWarp] = digamma.at(n).step;
  }

  // For a whole warp together. After one miss it stops looking, so other counts pay little for it.
  template <int N>
  __device__ bool has(const float (&counts)[N]) {
    if (!used_) return false;
    uint32_t bits = 0;
    bool whole = true;
#pragma unroll
    for (float n : counts) bits |= index(n) ^ kZero, whole &= n + kShift - kShift == n;
    return used_ = __all_sync(kAllLanes, whole && bits < kTableSize);
  }

  __device__ Real operator[](float n) const { return own_[(index(n) - kZero) * kWarp]; }

 private:
  // Adding it leaves a whole number in the lowest bits.
  static constexpr float kShift = 0x1p23f;
  static constexpr int kZero = 0x4b000000;

  __device__ static int index(float n) { return __float_as_int(n + kShift); }

  Real* own_;
  bool used_;
};

}  // namespace kg::dirichlet
