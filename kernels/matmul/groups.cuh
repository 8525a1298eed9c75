// Finds the part of a product that a tile works on, when rows or steps along K come in groups.
//
// The groups' ends stay on the GPU, so the grid cannot depend on them. Each group of rows gets one
// tile more than the multiples of the tile's height that it crosses, and a tile may be empty.
#pragma once

#include "tile_order.cuh"

namespace kg::matmul {

struct Share {
  Corner corner;
  int row_end;     // the tile's results stop before this row
  int first_step;  // of its group, along K
  int depth;       // of its part of K

  __device__ bool is_empty() const { return corner.row >= row_end; }
};

// Where a group starts, counted from `origin`. Clamping keeps even wrong ends inside the operands.
__device__ inline int start_of(const Groups& groups, int group, int origin, int size) {
  return group ? clamp(int64_t{groups.ends[group - 1]} - origin, 0, size) : 0;
}

__device__ inline Share share_of(const Product& p, Corner corner, uint32_t tile_rows) {
  const Groups& groups = p.groups;
  const int rows = p.a.lines;
  if (groups.axis == Groups::kNone) return {corner, rows, 0, depth_of_part(p, corner)};
  if (groups.axis == Groups::kDepth) {
    const int group = groups.first + corner.matrix, start = start_of(groups, group, 0, p.depth);
    const int64_t length = start_of(groups, group + 1, 0, p.depth) - start;
    const int64_t left = length - corner.part * p.part_depth;
    return {corner, rows, start, int(clamp(left, 0, p.part_depth))};
  }
  const auto start = [&](int group) { return start_of(groups, group, groups.first, rows); };
  const auto first_tile = [&](int group) { return start(group) / tile_rows + group; };
  const uint32_t tile = corner.row / tile_rows;
  int group = 0;
  for (int past = groups.count; past - group > 1;) {
    const int middle = (group + past) / 2;
    (first_tile(middle) <= tile ? group : past) = middle;
  }
  corner.matrix = group, corner.row = start(group) + (tile - first_tile(group)) * tile_rows;
  // The last group takes the rows after it too, so that every row is written. They are cleared
  // later.
  return {corner, group + 1 < groups.count ? start(group + 1) : rows, 0, depth_of_part(p, corner)};
}

}  // namespace kg::matmul
