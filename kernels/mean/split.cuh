// How the kernels of mean.cu share out a reduction among lanes, warps and blocks.
#pragma once

#include "../common/team.cuh"
#include "load.cuh"
#include "mean.h"

namespace kg::mean {

constexpr int kThreads = 256, kLoads = 8, kLevels = 4;

// Shifted loads leave fewer registers for the subtrees of eight results.
__host__ __device__ constexpr int levels_across(Form form) {
  return form == Form::kShifted ? 3 : kLevels;
}

struct Split {
  int lanes;  // along rows, those of a warp that share a result; across, those that do not
  int warps;  // that share a result, along rows
  int steps;  // of kLoads loads each
  unsigned parts;
  float* subtrees;  // where there are several parts
};

inline int64_t enough_blocks() { return 4 * sm_count(); }

// Threads take several steps only while that leaves the GPU enough blocks. One for each SM is
// enough where a few steps save a second launch.
inline void share_out(Split& split, int64_t tiles, int64_t steps_per_tile, int levels) {
  const bool is_whole = steps_per_tile <= 8 && tiles >= sm_count();
  split.steps = power_of_two(steps_per_tile, 1 << levels);
  while (!is_whole && split.steps > 1 &&
         tiles * ceil_div(steps_per_tile, split.steps) < enough_blocks())
    split.steps /= 2;
  split.parts = clamp(ceil_div(steps_per_tile, split.steps), 1, INT32_MAX);
}

// These two return the number of tiles, each of which takes one block for each part.
inline int64_t split_along(Split& split, const Reduction& r, Form form, int size) {
  const int per_thread = kLoads * size;
  // Single elements are too little work to pay for a block's barrier, where rows are many.
  const int most = form == Form::kSingle && r.count > 64 * sm_count() ? kWarp : kThreads;
  int team = power_of_two(ceil_div(r.length, per_thread), most);
  // A lone lane would read half a sector at a time.
  if (form == Form::kPacked && r.length > 4 * size) team = max(team, 2);
  // Shifted loads take instructions even past the row's end, and a smaller team has fewer there.
  if (form == Form::kShifted && team > kWarp) {
    while (team > kWarp / 2 && r.count * team >= 2 * enough_blocks() * kThreads &&
           4 * round_up(r.length, team * per_thread) > 5 * r.length)
      team /= 2;
  }
  split.lanes = min(team, kWarp), split.warps = team / split.lanes;
  const int64_t tiles = ceil_div(r.count, kThreads / team);
  share_out(split, tiles, ceil_div(r.length, team * per_thread), kLevels);
  return tiles;
}

inline int64_t split_across(Split& split, const Reduction& r, Form form, int size) {
  const int64_t words =
      form == Form::kShifted ? r.count / r.stride * ceil_div(r.stride, size) : r.count / size;
  const auto steps_with = [&](int lanes) { return ceil_div(r.length, kThreads / lanes * kLoads); };
  const int down = power_of_two(ceil_div(r.length, kLoads), kThreads);
  split.lanes = max(power_of_two(words, kWarp), kThreads / down);
  // Where results are many, fewer threads share each, and pass fewer barriers.
  while (split.lanes < kThreads && words >= 2 * split.lanes * enough_blocks() &&
         steps_with(2 * split.lanes) <= 1 << levels_across(form))
    split.lanes *= 2;
  const int64_t tiles = ceil_div(words, split.lanes);
  share_out(split, tiles, steps_with(split.lanes), levels_across(form));
  return tiles;
}

}  // namespace kg::mean
