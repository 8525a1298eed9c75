// One way to cut a 16-bit product into tiles on Hopper, with an estimate of its time.
//
// The constants are nanoseconds. They were fitted to the times of the likely tilings of about 1,300
// products from `benchmarks.operators`, on an H100.
#pragma once

#include <cmath>

#include "tile_order.cuh"
#include "wgmma.cuh"

namespace kg::matmul {

// A stage holds `slices` slices of 64 steps along K.
struct TileSize {
  int rows, cols, slices;
};

// A maximum with a rounded corner: limits that are close to each other also hinder each other.
template <typename... Times>
float slowest(Times... times) {
  return std::sqrt(std::sqrt((... + (times * times * times * times))));
}

struct Tiling {
  int cluster;
  int rows;  // that a tile takes: an equal share, where A can start at any row
  float ns;
};

// The time of one slice, while `blocks` blocks are at work.
inline float slice_ns(const Product& p, TileSize size, Tiling tiling, float blocks) {
  const int lines = tiling.rows + size.cols;
  // TMA is slow on lines that do not exist, and L2 on panels of under 64 lines.
  const int missing = max(size.cols - p.b.lines, int64_t{0}) +
                      (p.a.depth_stride == 1 ? 0 : max(tiling.rows - p.a.lines, int64_t{0}));
  const int narrow = p.b.depth_stride == 1 ? 0 : (64 / panel_lines(size.cols) - 1) * size.cols;
  const float multiplying = 2.2f * (size.rows * size.cols / 128 + 22);
  const float loading = 0.83f * (lines + 6.2f * missing);
  const float from_l2 =
      0.006f * blocks * (tiling.rows + (size.cols + 2.6f * narrow) / tiling.cluster);
  const float waiting = 190.0f / size.slices;
  const float for_power = 0.0012f * blocks * lines;  // loads take power, which lowers the clock
  return slowest(multiplying, loading, from_l2, waiting) + for_power;
}

// The time to start a tile and to write its boxes.
inline float writing_ns(const Product& p, TileSize size, Tiling tiling) {
  const float per_element = p.out_row_stride % 8 ? 0.1f : 0.066f;
  return 410.0f + per_element * tiling.rows * round_up(size.cols, 64);
}

inline Tiling tiling_of(const Product& p, TileSize size, int cluster, int sms) {
  const int64_t down = round_up(ceil_div(p.a.lines, size.rows), cluster);
  Tiling tiling{cluster, size.rows};
  if (p.a.depth_stride == 1) tiling.rows = round_up(ceil_div(p.a.lines, down), 8);
  // A group leaves its last tile half empty, on average.
  const int64_t clusters = p.parts * p.batch *
                           (ceil_div(p.a.lines, cluster * tiling.rows) + p.groups.count / 2) *
                           ceil_div(p.b.lines, size.cols);
  const int64_t waves = ceil_div(clusters, sms / cluster);
  // The last part may be short, and its tiles come last.
  const int64_t long_waves = ceil_div(clusters - clusters / p.parts, sms / cluster);
  const int64_t last_depth = p.depth - (p.parts - 1) * p.part_depth;
  const int64_t depth = (long_waves * p.part_depth + (waves - long_waves) * last_depth) / waves;
  const float slices = ceil_div(depth, size.slices * kRowElements) * size.slices;
  const float summing = slices * slice_ns(p, size, tiling, float(clusters) / waves * cluster);
  const float elements =
      p.batch * (float(p.a.lines + p.b.lines) * p.depth + float(p.a.lines) * p.b.lines);
  // The first stage has to arrive, and a pair of blocks has to meet.
  const float starting = 3.7f * (tiling.rows + size.cols) * size.slices + 1000.0f * (cluster - 1);
  tiling.ns = starting + slowest(waves * std::hypot(summing, writing_ns(p, size, tiling)),
                                 0.00057f * elements);
  return tiling;
}

}  // namespace kg::matmul
