// The order in which tiles are taken: down a band of rows, then across, so that the tiles in flight
// share their operands in L2. All tiles of one part of K come before those of the next.
#pragma once

#include <bit>

#include "../common/launch.cuh"
#include "matmul.h"

namespace kg::matmul {

// `result` counts the matrices of the result, which has one for each part of each matrix.
struct Corner {
  int result, row, col, matrix, part;
};

// Where the corner's row starts in the result.
template <typename Out>
__device__ Out* row_of_result(const Product& p, const Corner& corner) {
  return static_cast<Out*>(p.out) + corner.result * p.out_batch_stride +
         corner.row * p.out_row_stride;
}

__device__ inline int depth_of_part(const Product& p, const Corner& corner) {
  return min(static_cast<int>(p.depth) - corner.part * p.part_depth, p.part_depth);
}

// Adding zero turns -0 into 0, so that the zeros which pad K leave no trace.
__device__ inline float scaled(const Product& p, float sum) { return fmaf(sum, p.scale, 0.0f); }

// Each group of rows may need one more.
inline int64_t tiles_down(const Product& p, int tile_rows) {
  return ceil_div(p.a.lines, tile_rows) + (p.groups.axis == Groups::kRows) * p.groups.count;
}

// How many tiles the busiest SM gets.
inline int64_t waves_of(const Product& p, int rows, int cols) {
  return ceil_div(p.parts * p.batch * tiles_down(p, rows) * ceil_div(p.b.lines, cols), sm_count());
}

// Divides numbers below 2^31 by multiplying, since a division takes a GPU hundreds of cycles.
struct Divisor {
  uint32_t value, shift, factor;

  Divisor() = default;
  Divisor(uint32_t divisor)
      : value(divisor),
        shift(std::bit_width(divisor - 1)),
        factor((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1) {}

  // Returns the quotient, and leaves the remainder in `n`.
  __device__ uint32_t divide(uint32_t& n) const {
    const uint32_t quotient = (__umulhi(n, factor) + n) >> shift;
    n -= quotient * value;
    return quotient;
  }
};

struct TileOrder {
  static constexpr int kBandRows = 2048;
  uint32_t rows, cols, count, whole_bands;
  Divisor per_matrix, per_band, band, last_band, batch;

  TileOrder() = default;

  TileOrder(const Product& p, int tile_rows, int tile_cols) : rows(tile_rows), cols(tile_cols) {
    const uint32_t down = tiles_down(p, rows), across = ceil_div(p.b.lines, cols);
    const uint32_t height = clamp(kBandRows / rows, 1, down);
    count = p.parts * p.batch * down * across, whole_bands = down / height;
    per_matrix = down * across, per_band = height * across, batch = p.batch;
    band = height, last_band = max(down % height, 1u);
  }

  __device__ Corner operator[](uint32_t tile) const {
    const uint32_t result = per_matrix.divide(tile), bands = per_band.divide(tile);
    const uint32_t across = (bands < whole_bands ? band : last_band).divide(tile);
    uint32_t matrix = result;
    const uint32_t part = batch.divide(matrix);
    return {int(result), int((bands * band.value + tile) * rows), int(across * cols), int(matrix),
            int(part)};
  }
};

}  // namespace kg::matmul
