// How the lanes of a team in general.cu add up their scores.
#pragma once

#include "../common/tree.cuh"
#include "rows.cuh"

namespace kg::importance {

// Adds a table of scores over the lanes of a team. As in narrow.cu, each step halves the rows that
// a lane keeps, and a lane numbers its rows XOR its own bits so that no step needs a select.
//
// A team of a warp or more leaves the rest to shared memory, after every fourth table. Each quarter
// of a warp then finishes one of the four.
template <int kSlots>
class Fold {
 public:
  using Scores = float[kTeamRows][kSlots];

  static constexpr int shared_floats(int lanes, int threads) {
    return lanes < kWarp ? 0 : 2 * kQuarters * kSlots * (threads + kTeamRows);
  }

  __device__ Fold(int lanes, float* shared)
      : lanes_(lanes), shared_(reinterpret_cast<Row*>(shared)) {}

  __device__ int turn() const { return __brev(threadIdx.x & (lanes_ - 1)) >> 29; }

  // Whenever this lane has whole sums with their bias, it calls `f` with the number of their rows.
  // All threads of the block must call it together.
  template <typename F>
  __device__ __forceinline__ void add(Scores& scores, const float (&bias)[kSlots], bool is_last,
                                      F f) {
    halve<kTeamRows>(scores, [&]<int kRows>(std::integral_constant<int, kRows> rows) {
      const bool is_first = kRows > 1 || (threadIdx.x & (lanes_ - 1)) < kTeamRows;
#pragma unroll
      for (int n = 0; n < kRows * kSlots; ++n) {
        if (is_first) scores[n / kSlots][n % kSlots] += bias[n % kSlots];
      }
      if (kRows > 1 || add_rest(scores[0], is_last)) f(rows);
    });
  }

  // Gives each lane the largest top of its team, and all eight weights relative to it.
  __device__ void spread(float& top, float (&weights)[kTeamRows]) const {
    if (lanes_ == 1) return;
    const float raised = tree_of_lanes(top, Max{}, lanes_);
    const float scale = fast_exp2(top - raised);
    top = raised;
#pragma unroll
    for (int r = 0; r < kTeamRows / 2; ++r) weights[r] *= scale;
    if (lanes_ >= kWarp) weights[0] = across_lanes(weights[0], Add{}, kTeamRows);
#pragma unroll
    for (int half = 1; half < kTeamRows; half *= 2) {
      const int bit = kTeamRows / 2 / half;
      if (bit >= lanes_) continue;
#pragma unroll
      for (int r = 0; r < half; ++r)
        weights[r + half] = __shfl_xor_sync(kAllLanes, weights[r], bit);
    }
  }

 private:
  static constexpr int kQuarters = kWarp / kTeamRows;

  struct alignas(kSlots * sizeof(float)) Row {
    float scores[kSlots];
  };

  template <int kRows, typename F>
  __device__ __forceinline__ void halve(Scores& scores, F f) {
    if constexpr (kRows > 1) {
      constexpr int kBit = kTeamRows / kRows, kHalf = kRows / 2;
      if (lanes_ > kBit) {
#pragma unroll
        for (int n = 0; n < kHalf * kSlots; ++n) {
          scores[n / kSlots][n % kSlots] +=
              __shfl_xor_sync(kAllLanes, scores[n / kSlots + kHalf][n % kSlots], kBit);
        }
        return halve<kHalf>(scores, f);
      }
    }
    f(std::integral_constant<int, kRows>{});
  }

  // Adds over the team's groups of eight lanes, and returns whether `row` is then whole.
  __device__ __forceinline__ bool add_rest(float (&row)[kSlots], bool is_last) {
    if (lanes_ == 2 * kTeamRows) {
#pragma unroll
      for (float& score : row) score += __shfl_xor_sync(kAllLanes, score, kTeamRows);
    }
    if (lanes_ < kWarp) return true;
    const int pitch = blockDim.x + kTeamRows, quarter = threadIdx.x % kWarp / kTeamRows;
    Row own;
    memcpy(own.scores, row, sizeof own);
    shared_[next_ * pitch + threadIdx.x] = own;
    const int newest = next_ % kQuarters, first = next_ - newest;
    if (++next_ % kQuarters && !is_last) return false;
    // Two buffers take turns, so that one barrier is enough.
    next_ = first ^ kQuarters;
    lanes_ > kWarp ? __syncthreads() : __syncwarp();
    const Row* shares = shared_ + (first + min(quarter, newest)) * pitch + (threadIdx.x & -lanes_) +
                        threadIdx.x % kTeamRows;
#pragma unroll
    for (float& score : row) score = 0;
#pragma unroll 1
    for (int warp = 0; warp < lanes_; warp += kWarp) {
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        float four[kQuarters];
#pragma unroll
        for (int i = 0; i < kQuarters; ++i) four[i] = shares[warp + i * kTeamRows].scores[s];
        row[s] += tree_of_values<kQuarters>(four);
      }
    }
#pragma unroll
    for (float& score : row) score = quarter <= newest ? score : -INFINITY;
    return true;
  }

  int lanes_;
  Row* shared_;
  int next_ = 0;  // of the eight places for a table in shared memory
};

}  // namespace kg::importance
