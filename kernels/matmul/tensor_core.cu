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
void run(const Product& p, const Tiling& tiling, Launch which, Stream stream) {
  Plan plan{};
  plan.product = p, plan.launch = which;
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

struct TiledProduct {
  Product product;
  Tiling tiling;
  void (*kernel)(const Product&, const Tiling&, Launch, Stream);

  void start(Launch which, Stream stream) const { kernel(product, tiling, which, stream); }
};

// The tiling with the shortest estimated time.
template <typename T, typename... Tile>
TiledProduct fastest_of(const Product& p, int sms) {
  TiledProduct best{p};
  const auto consider = [&](TileSize size, decltype(best.kernel) kernel) {
    if (size.rows > kGroupRows && p.a.lines <= kGroupRows) return;
    const bool may_pair = p.a.lines > size.rows && !p.groups.axis;
    for (int cluster = 1; cluster <= 1 + may_pair; ++cluster) {
      const Tiling tiling = tiling_of(p, size, cluster, sms);
      if (!best.kernel || tiling.ns < best.tiling.ns) best.tiling = tiling, best.kernel = kernel;
    }
  };
  (consider({Tile::kRows, Tile::kCols, Tile::kSlices}, run<T, Tile>), ...);
  return best;
}

template <typename T>
TiledProduct fastest(const Product& p, int sms) {
  if (p.groups.axis) {
    return fastest_of<T, TileShape<128, 256, 1, true>, TileShape<64, 128, 1, true>>(p, sms);
  }
  return fastest_of<T, TileShape<128, 256, 1>, TileShape<128, 224, 1>, TileShape<128, 192, 1>,
                    TileShape<128, 160, 1>, TileShape<128, 128, 1>, TileShape<128, 96, 1>,
                    TileShape<192, 128, 1>, TileShape<64, 256, 1>, TileShape<64, 192, 1>,
                    TileShape<64, 128, 1>, TileShape<64, 96, 2>, TileShape<64, 64, 2>,
                    TileShape<64, 32, 4>, TileShape<64, 16, 4>>(p, sms);
}

// A last wave of large tiles may leave many SMs idle. Then the first rows or columns take whole
// waves of them, and a second launch takes the rest in tiles that suit it.
template <typename T>
void multiply_as(const Product& p, Stream stream) {
  constexpr int kSide = 256;  // of a pair of the largest tiles
  constexpr float kSecondLaunchNs = 4500, kLeastGain = 1.01f;
  const int sms = sm_count();
  TiledProduct first = fastest<T>(p, sms), second{};
  const Extent all{p.batch, p.a.lines, p.b.lines};
  const int64_t down = ceil_div(all.rows, kSide), across = ceil_div(all.cols, kSide);
  const int64_t pairs = p.batch * down * across, in_whole_waves = pairs - pairs % max(sms / 2, 1);
  float best_ns = first.tiling.ns / kLeastGain;
  const auto consider = [&](Extent head, Extent rest) {
    if (!head.rows || !head.cols) return;
    const TiledProduct a = fastest<T>(slice_of(p, {}, head), sms);
    const TiledProduct b = fastest<T>(slice_of(p, rest, all), sms);
    const float ns = a.tiling.ns + kSecondLaunchNs + b.tiling.ns;
    if (ns < best_ns) best_ns = ns, first = a, second = b;
  };
  if (in_whole_waves < pairs && !p.groups.axis && best_ns > 10 * kSecondLaunchNs) {
    const int64_t rows = in_whole_waves / (p.batch * across) * kSide;
    const int64_t cols = in_whole_waves / (p.batch * down) * kSide;
    consider({all.batch, rows, all.cols}, {0, rows, 0});
    consider({all.batch, all.rows, cols}, {0, 0, cols});
  }
  first.start(second.kernel ? Launch::kFirst : Launch::kOnly, stream);
  if (second.kernel) second.start(Launch::kSecond, stream);
}

}  // namespace

void multiply_in_warpgroups(const Product& p, Stream stream) {
  bind_context();
  p.dtype == Dtype::kFloat16 ? multiply_as<Half>(p, stream) : multiply_as<Bfloat16>(p, stream);
}

}  // namespace kg::matmul

#endif
