// One way to cut a 16-bit product into tiles on Hopper, with an estimate of its time.
//
// The constants are nanoseconds. They were fitted to the times of every tiling of about 800
// products from `benchmarks.operators`, on an H200.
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
  const Product* product;
  bool transposed;  // the product's operands have changed places, and its result has not
  int cluster;
  int rows;  // that a tile takes: an equal share, where A can start at any row
  float ns;

  Tiling() = default;

  Tiling(const Product& p, bool transposed, TileSize size, int cluster, int sms)
      : product(&p), transposed(transposed), cluster(cluster) {
    const int64_t down = round_up(ceil_div(p.a.lines, size.rows), cluster);
    rows = p.a.depth_stride == 1 ? round_up(ceil_div(p.a.lines, down), 8) : size.rows;
    // A group leaves its last tile half empty, on average.
    const int64_t clusters = p.parts * p.batch *
                             (ceil_div(p.a.lines, cluster * rows) + p.groups.count / 2) *
                             ceil_div(p.b.lines, size.cols);
    const int64_t waves = ceil_div(clusters, sms / cluster);
    const int64_t depth = waves == 1 ? min(p.depth, int64_t{p.part_depth}) : p.depth / p.parts;
    const float slices = ceil_div(depth, size.slices * kRowElements) * size.slices;
    const float blocks = float(clusters) / waves * cluster;
    const float elements =
        p.batch * (float(p.a.lines + p.b.lines) * p.depth + float(p.a.lines) * p.b.lines);
    const float tile = std::hypot(slices * slice_ns(size, blocks), writing_ns(size));
    ns = slowest(waves * tile, 0.00036f * elements);
  }

 private:
  // The limits are the tensor cores, the SM's loads, the L2 cache and the latency of a stage.
  // Loads also take power, which lowers the clock.
  float slice_ns(TileSize size, float blocks) const {
    const Product& p = *product;
    const int missing = max(size.cols - p.b.lines, int64_t{0}) +
                        (p.a.depth_stride == 1 ? 0 : max(rows - p.a.lines, int64_t{0}));
    const int narrow = p.b.depth_stride == 1 ? 0 : (64 / panel_lines(size.cols) - 1) * size.cols;
    return slowest(2.4f * size.rows / 128 * max(size.cols, 47),
                   0.54f * (rows + size.cols + 2.2f * narrow + 4.5f * missing),
                   0.0068f * blocks * (rows + size.cols / cluster), 160.0f / size.slices) +
           0.0017f * blocks * (rows + size.cols);
  }

  float writing_ns(TileSize size) const {
    const float each = transposed ? 0.06f : product->out_row_stride % 8 ? 0.16f : 0.056f;
    return 290.0f + ceil_div(size.cols, 64) * (56.0f + each * rows * 64);
  }
};

}  // namespace kg::matmul
