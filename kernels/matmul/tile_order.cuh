// The order in which tiles are taken: down a band of rows, then across, so that the tiles in flight
// share their operands in L2. All tiles of one part of K come before those of the next.
#pragma once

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

struct TileOrder {
  static constexpr int kBandRows = 2048;
  uint32_t rows, cols, down, across, band, batch, count;

  TileOrder() = default;

  TileOrder(const Product& p, int tile_rows, int tile_cols)
      : rows(tile_rows),
        cols(tile_cols),
        down(ceil_div(p.a.lines, tile_rows)),
        across(ceil_div(p.b.lines, tile_cols)),
        band(clamp(kBandRows / tile_rows, 1, down)),
        batch(p.batch),
        count(p.parts * p.batch * down * across) {}

  __device__ Corner operator[](uint32_t tile) const {
    const uint32_t result = tile / (down * across), in_matrix = tile % (down * across);
    const uint32_t top = in_matrix / (band * across) * band, in_band = in_matrix - top * across;
    const uint32_t height = min(band, down - top);
    return {int(result), int((top + in_band % height) * rows), int(in_band / height * cols),
            int(result % batch), int(result / batch)};
  }

  // How many tiles the busiest SM gets.
  int64_t waves() const { return ceil_div(count, sm_count()); }
};

}  // namespace kg::matmul
