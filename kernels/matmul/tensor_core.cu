// Chooses the tile and the pipeline of a 16-bit product on Hopper.

#include "../common/launch.cuh"

#if KG_HOPPER

#include "tensor_core.cuh"
#include "tiling.h"

namespace kg::matmul {
namespace {

// A tile starts at a multiple of `alignment` lines.
Feed feed(const Operand& x, const Product& p, int lines, int slices, int alignment) {
  const bool along = x.depth_stride == 1, batched = x.batch_stride != 0;
  const int64_t count = p.matrices_of(x);
  Feed feed{.along_depth = along, .batched = batched, .lines = lines};
  if (along) {
    feed.box = p.depth % kRowElements ? Feed::Box::kSlice : Feed::Box::kStage;
    feed.map = map_boxes({x.data, p.depth, x.lines, count, x.line_stride, x.batch_stride},
                         kRowElements, lines, feed.box == Feed::Box::kStage ? slices : 1);
  } else {
    const int panel = panel_lines(lines);
    feed.box = lines == panel    ? Feed::Box::kStage
               : x.lines % panel ? Feed::Box::kPanel
                                 : Feed::Box::kSlice;
    feed.map = map_boxes({x.data, x.lines, p.depth, count, x.depth_stride, x.batch_stride}, panel,
                         (feed.box == Feed::Box::kStage ? slices : 1) * kRowElements,
                         feed.box == Feed::Box::kSlice ? lines / panel : 1);
    alignment = panel;
  }
  feed.last_line = round_up(max(x.lines - lines, int64_t{0}), alignment);
  return feed;
}

template <typename T, typename Tile>
void run(const Product& p, const Tiling& tiling, Stream stream) {
  Plan plan{};
  plan.product = p;
  plan.feeds[0] = feed(p.a, p, tiling.rows, Tile::kSlices, 1);
  plan.feeds[1] = feed(p.b, p, Tile::kCols, Tile::kSlices, 8);
  plan.cluster = tiling.cluster;
  plan.order = TileOrder(p, tiling.cluster * tiling.rows, Tile::kCols);
  plan.in_words = writes_words(p);
  const int rest = Tile::kWarps * kBoxBytes + kBarrierBytes;
  plan.steps = ceil_div(p.depth, Tile::kSlices * kRowElements);
  plan.boxes_per_step = ceil_div(RoundedRows<T, Tile::kCols>::kBoxes, plan.steps);
  plan.stage_bytes = Tile::kSlices * (tiling.rows + Tile::kCols) * kRowBytes;
  plan.stages = min((most_shared_bytes() - rest) / plan.stage_bytes, kMostStages);

  // No more blocks than finish in as many waves: idle SMs leave their power to the others.
  const int64_t waves = ceil_div(plan.order.count, sm_count() / plan.cluster);
  Grid grid{ceil_div(plan.order.count, waves) * plan.cluster, Tile::kThreads, stream,
            /*early=*/true};
  grid.shared_bytes = plan.stages * plan.stage_bytes + rest;
  grid.cluster = plan.cluster;
  launch(multiply_tiles<T, Tile>, grid, plan);
}

// Runs the tiling with the shortest estimated time.
template <typename T, typename... Tile>
void run_fastest(const Product& p, Stream stream) {
  const int sms = sm_count();
  Tiling best{};
  void (*run_best)(const Product&, const Tiling&, Stream) = nullptr;
  const auto consider = [&](TileSize size, decltype(run_best) run) {
    if (size.rows > kGroupRows && p.a.lines <= kGroupRows) return;
    const bool may_pair = p.a.lines > size.rows && !p.groups.axis;
    for (int cluster = 1; cluster <= 1 + may_pair; ++cluster) {
      const Tiling tiling = tiling_of(p, size, cluster, sms);
      if (!run_best || tiling.ns < best.ns) best = tiling, run_best = run;
    }
  };
  (consider({Tile::kRows, Tile::kCols, Tile::kSlices}, run<T, Tile>), ...);
  run_best(p, best, stream);
}

template <typename T>
void multiply_as(const Product& p, Stream stream) {
  if (p.groups.axis) {
    return run_fastest<T, TileShape<128, 256, 1, true>, TileShape<64, 128, 1, true>>(p, stream);
  }
  run_fastest<T, TileShape<128, 256, 1>, TileShape<128, 224, 1>, TileShape<128, 192, 1>,
              TileShape<128, 160, 1>, TileShape<128, 128, 1>, TileShape<128, 96, 1>,
              TileShape<192, 128, 1>, TileShape<64, 256, 1>, TileShape<64, 192, 1>,
              TileShape<64, 128, 1>, TileShape<64, 96, 2>, TileShape<64, 64, 2>,
              TileShape<64, 32, 4>, TileShape<64, 16, 4>>(p, stream);
}

}  // namespace

void multiply_in_warpgroups(const Product& p, Stream stream) {
  bind_context();
  p.dtype == Dtype::kFloat16 ? multiply_as<Half>(p, stream) : multiply_as<Bfloat16>(p, stream);
}

}  // namespace kg::matmul

#endif
