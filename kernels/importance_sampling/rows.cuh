// A lane's columns of its team's eight rows, and the entries of the table that go with them.
#pragma once

#include "table.cuh"

namespace kg::importance {

constexpr int kTeamRows = 8;

using Column = float[kTeamRows];

// Keeps the compiler from working out what depends on `value` early, and holding that in registers.
__device__ inline int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The rows that a block takes at once. Those past the end repeat the last one.
struct Tile {
  const float* first;
  int count;
  int rows[kTeamRows];  // of this lane
};

// Up to kCols columns in registers, and more than the next smaller size would hold.
template <int kCols>
class HeldRows {
 public:
  static constexpr int kPairs = 1;            // of components, that are scored at once
  static constexpr int kColsPerLane = kCols;  // at most, while a team can grow
  static constexpr bool kIsHeld = true;
  static constexpr int kMostLanes = kCols == 16 ? 256 : kCols == 8 ? kWarp : 1;
  // As many as the registers allow.
  static constexpr int kThreadsPerSm = kCols == 2 ? 768 : kCols == 4 ? 512 : kCols == 8 ? 384 : 256;
  static constexpr int kPitch = kMostLanes > 1 ? Table::kWidePitch : 1;

  __device__ HeldRows(const Matrix& x, const Table& table, int lanes)
      : x_(x), lanes_(lanes), count_(table.own_cols) {}

  // The tile lies in shared memory, with no gaps.
  __device__ void take_copy(const Tile& tile) {
    uint32_t starts[kTeamRows];
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r)
      starts[r] = opaque(shared_address(tile.first + tile.rows[r] * int(x_.cols)));
    take([&](int r, int col) {
      return *static_cast<const float*>(__cvta_shared_to_generic(starts[r] + 4 * col));
    });
  }

  __device__ void take(const Tile& tile) {
    const float* starts[kTeamRows];
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) starts[r] = tile.first + tile.rows[r] * x_.row_stride;
    take([&](int r, int col) { return __ldg(starts[r] + col * x_.col_stride); });
  }

  // Starts to read this lane's entries of a row of the table.
  __device__ void seek(const float4* entries) {
#pragma unroll
    for (int own = 0; own < kCols; ++own) {
      if (has(own)) entries_[own] = __ldca(entries + own * kPitch);
    }
  }

  __device__ float4 entry(int own, int) const { return entries_[own]; }

  // Calls `f(own, column)` for each. If `f` subtracts the centre, the column keeps that.
  template <typename F>
  __device__ __forceinline__ void for_each(const float4*, F f) {
#pragma unroll
    for (int own = 0; own < kCols && has(own); ++own) f(own, columns_[own]);
  }

 private:
  __device__ bool has(int own) const { return own < kCols / 2 + (kCols > 2) || own < count_; }

  // Columns past the end repeat the last one.
  template <typename F>
  __device__ __forceinline__ void take(F read) {
    int col = opaque(threadIdx.x & (lanes_ - 1));
    for_each(nullptr, [&](int own, Column& column) {
#pragma unroll
      for (int r = 0; r < kTeamRows; ++r)
        column[r] = read(r, own < kCols / 2 ? col : min(col, int(x_.cols) - 1));
      col += lanes_;
    });
  }

  const Matrix& x_;
  int lanes_, count_;
  Column columns_[kCols];
  float4 entries_[kCols];
};

// Any number of columns, which are read again each time that they are needed.
class LongRows {
 public:
  static constexpr int kPairs = 2, kColsPerLane = 8, kPitch = Table::kWidePitch,
                       kThreadsPerSm = 512;
  static constexpr int kMostLanes = KG_TENSOR_CORES ? 512 : 256;  // as shared memory allows
  static constexpr bool kIsHeld = false;

  __device__ LongRows(const Matrix& x, const Table& table, int lanes)
      : x_(x), table_(table), lanes_(lanes) {}

  __device__ void take(const Tile& tile) {
#pragma unroll
    for (int r = 0; r < kTeamRows; ++r) rows_[r] = tile.first + tile.rows[r] * x_.row_stride;
  }

  __device__ void take_copy(const Tile& tile) { take(tile); }

  __device__ void seek(const float4* entries) { entries_ = entries; }

  __device__ float4 entry(int64_t own, int pair) const {
    return __ldca(entries_ + pair * table_.row_size + own * kPitch);
  }

  // `centres` are this lane's entries of the proposal, to be subtracted again, or else null.
  template <typename F>
  __device__ __forceinline__ void for_each(const float4* centres, F f) {
#pragma unroll 2
    for (int64_t own = 0; own < table_.own_cols; ++own) {
      const int64_t col = min(own * lanes_ + (threadIdx.x & (lanes_ - 1)), x_.cols - 1);
      const float centre = centres ? centres[own * kPitch].x : 0;
      Column column;
#pragma unroll
      for (int r = 0; r < kTeamRows; ++r) column[r] = rows_[r][col * x_.col_stride] - centre;
      f(own, column);
    }
  }

 private:
  const Matrix& x_;
  const Table& table_;
  int lanes_;
  const float* rows_[kTeamRows];
  const float4* entries_;
};

}  // namespace kg::importance
