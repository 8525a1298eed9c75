// How general.cu shares out the samples, and how the lanes of a row add up their scores.
#pragma once

#include "../common/tree.cuh"
#include "table.cuh"

namespace kg::importance {

// The samples are cut into eight stripes, and a tile is a run of rows from each. A stripe's rows
// are a multiple of 32, so that the eight rows of a team start in the same bank of shared memory.
struct Split {
  int lanes, threads;  // of a team, and of a block
  int run_rows, run_bytes;
  int64_t stripe_rows, blocks;
  int whole_stripes;
  int64_t last_stripe_rows;
  int own_bytes;    // of shared memory, before the tile
  float* weighted;  // each team's sums of w x, where the samples are not copied

  // The stripes that have such a row.
  __device__ int stripes_with(int64_t row) const {
    return row < stripe_rows ? whole_stripes + (row < last_stripe_rows) : 0;
  }
};

// A team's eight rows in the block's tile. `turn` is that of `Fold`.
class CopiedRows {
 public:
  __device__ CopiedRows(const float* first, const Split& split, int turn) {
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) {
      addresses_[r] = shared_address(first) + (r ^ turn) * split.run_bytes;
    }
  }

  __device__ void read(int col, float (&values)[kTableRows]) const {
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) {
      asm volatile("ld.shared.f32 %0, [%1];"
                   : "=f"(values[r])
                   : "r"(addresses_[r] + 4 * col)
                   : "memory");
    }
  }

  // From then on `read_shifted` gives these values.
  __device__ void keep_shifted(int col, const float (&values)[kTableRows]) const {
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) {
      asm volatile("st.shared.f32 [%0], %1;" ::"r"(addresses_[r] + 4 * col), "f"(values[r])
                   : "memory");
    }
  }

  __device__ void read_shifted(int col, float (&values)[kTableRows]) const { read(col, values); }

 private:
  uint32_t addresses_[kTableRows];
};

// The same rows where they lie. Those past the end repeat the first one.
class RowsInPlace {
 public:
  __device__ RowsInPlace(const Matrix& x, const Split& split, int64_t row, int turn,
                         const float2* centres)
      : x_(x), centres_(centres) {
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) {
      const bool present = (r ^ turn) < split.stripes_with(row);
      rows_[r] = x.data + (present ? (r ^ turn) * split.stripe_rows + row : 0) * x.row_stride;
    }
  }

  __device__ void read(int64_t col, float (&values)[kTableRows]) const {
#pragma unroll
    for (int r = 0; r < kTableRows; ++r) values[r] = rows_[r][col * x_.col_stride];
  }

  __device__ void keep_shifted(int64_t, const float (&)[kTableRows]) const {}

  __device__ void read_shifted(int64_t col, float (&values)[kTableRows]) const {
    read(col, values);
    const float centre = centres_ ? centres_[col].x : 0;
#pragma unroll
    for (float& value : values) value -= centre;
  }

 private:
  const Matrix& x_;
  const float2* centres_;
  const float* rows_[kTableRows];
};

// Adds a table of scores over the lanes of a team. As in narrow.cu, each step halves the rows that
// a lane keeps, and a lane numbers its rows XOR its own bits so that no step needs a select.
template <int kSlots>
class Fold {
 public:
  static constexpr int kFloatsPerWarp = 2 * kTableRows * kSlots;

  __device__ Fold(int lanes, float* shared) : lanes_(lanes), shared_(shared) {}

  __device__ int turn() const { return __brev(threadIdx.x & (lanes_ - 1)) >> 29; }

  // Calls `f` with the number of rows that this lane kept. All threads must call it together.
  template <typename F>
  __device__ __forceinline__ void add(float (&scores)[kTableRows][kSlots], F f) {
    halve<kTableRows>(scores, f);
  }

  // Gives each lane the largest top of its team, and all eight weights relative to it.
  __device__ void spread(float& top, float (&weights)[kTableRows]) const {
    if (lanes_ == 1) return;
    const float raised = tree_of_lanes(top, Max{}, min(lanes_, kTableRows));
    const float scale = fast_exp2(top - raised);
    top = raised;
#pragma unroll
    for (int r = 0; r < kTableRows / 2; ++r) weights[r] *= scale;
#pragma unroll
    for (int half = 1; half < kTableRows; half *= 2) {
      const int bit = kTableRows / 2 / half;
      if (bit >= lanes_) continue;
#pragma unroll
      for (int r = 0; r < half; ++r)
        weights[r + half] = __shfl_xor_sync(kAllLanes, weights[r], bit);
    }
  }

 private:
  template <int kRows, typename F>
  __device__ __forceinline__ void halve(float (&scores)[kTableRows][kSlots], F f) {
    constexpr int kBit = kTableRows / kRows, kHalf = kRows / 2;
    if constexpr (kRows == 1) {
      if (lanes_ > kTableRows) add_in_warp(scores[0], lanes_);
      if (lanes_ > kWarp) add_over_warps(scores[0]);
    } else if (lanes_ > kBit) {
#pragma unroll
      for (int n = 0; n < kHalf * kSlots; ++n) {
        scores[n / kSlots][n % kSlots] +=
            __shfl_xor_sync(kAllLanes, scores[n / kSlots + kHalf][n % kSlots], kBit);
      }
      return halve<kHalf>(scores, f);
    }
    f(std::integral_constant<int, kRows>{});
  }

  __device__ static void add_in_warp(float (&row)[kSlots], int lanes) {
#pragma unroll
    for (float& score : row) score += __shfl_xor_sync(kAllLanes, score, kTableRows);
    if (lanes < kWarp) return;
#pragma unroll
    for (float& score : row) score += __shfl_xor_sync(kAllLanes, score, 2 * kTableRows);
  }

  // Two buffers take turns, so that one barrier is enough.
  __device__ void add_over_warps(float (&row)[kSlots]) {
    float* buffer = shared_ + ((second_ = !second_) ? blockDim.x / 4 * kSlots : 0);
    const int lane = threadIdx.x % kWarp;
    const auto at = [&](int index) { return reinterpret_cast<float2*>(buffer + index * kSlots); };
    if (lane < kTableRows) {
#pragma unroll
      for (int s = 0; s < kSlots; s += 2)
        at(threadIdx.x / kWarp * kTableRows + lane)[s / 2] = {row[s], row[s + 1]};
    }
    __syncthreads();
#pragma unroll
    for (float& score : row) score = 0;
#pragma unroll 1
    for (int index = lane; index < lanes_ / 4; index += kWarp) {
#pragma unroll
      for (int s = 0; s < kSlots; s += 2) {
        const float2 two = at((threadIdx.x & -lanes_) / 4 + index)[s / 2];
        row[s] += two.x, row[s + 1] += two.y;
      }
    }
    add_in_warp(row, kWarp);
  }

  int lanes_;
  float* shared_;
  bool second_ = false;
};

}  // namespace kg::importance
