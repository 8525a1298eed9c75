// Chooses the tile and the pipeline of a 16-bit product on Hopper.

#include "../common/launch.cuh"

#if KG_HOPPER

#include "tensor_core.cuh"

namespace kg::matmul {
namespace {

template <typename... Tile>
struct TileList {};

using Tiles = TileList<TileShape<128, 256, 1>, TileShape<128, 128, 1>, TileShape<64, 128, 1>,
                       TileShape<64, 64, 2>, TileShape<64, 32, 4>, TileShape<64, 16, 4>>;

// The rows of A that a tile loads.
int loaded_rows(const Product& p, int tile_rows) {
  const bool few = p.a.depth_stride == 1 && p.a.lines < tile_rows && tile_rows == kGroupRows;
  return few ? round_up(p.a.lines, 8) : tile_rows;
}

// Rough cycles for 64 steps along K: of the tensor cores, or of the loads at 48 bytes a cycle.
template <typename Tile>
int64_t cost(const Product& p) {
  if (Tile::kCols < kRowElements && p.b.depth_stride != 1) return INT64_MAX;
  const int multiplying = Tile::kRows / kGroupRows * max(2 * Tile::kCols, 96);
  const int loading = (loaded_rows(p, Tile::kRows) + Tile::kCols) * kRowBytes / 48;
  const int padded = round_up(p.depth, Tile::kSlices * kRowElements) / kRowElements;
  return TileOrder(p, Tile::kRows, Tile::kCols).waves() * padded * max(multiplying, loading);
}

Feed feed(const Operand& x, const Product& p, int lines, int sharers) {
  const bool along = x.depth_stride == 1, batched = x.batch_stride != 0;
  const int64_t count = batched ? p.batch : 1;
  const Layout layout =
      along ? Layout{x.data, p.depth, x.lines, count, x.line_stride, x.batch_stride}
            : Layout{x.data, x.lines, p.depth, count, x.depth_stride, x.batch_stride};
  const int box_runs = (along ? lines : kRowElements) / sharers;
  return {map_boxes(layout, box_runs), along, batched, lines * kRowBytes, sharers, box_runs};
}

template <typename T, typename Tile>
void run(const Product& p, Stream stream) {
  const int rows = loaded_rows(p, Tile::kRows);
  const TileOrder alone(p, Tile::kRows, Tile::kCols);
  // A pair shares the larger operand, where the tiles pair up with little left over.
  const auto pairs_up = [](uint32_t tiles) { return tiles % 2 == 0 || tiles > 32; };
  bool share_b = Tile::kCols >= rows && Tile::kCols >= 64 && pairs_up(alone.down);
  bool share_a = !share_b && rows >= 32 && rows % 16 == 0 && pairs_up(alone.across);

  Plan plan{};
  plan.product = p;
  plan.feeds[0] = feed(p.a, p, rows, 1 + share_a);
  plan.feeds[1] = feed(p.b, p, Tile::kCols, 1 + share_b);
  plan.cluster = 1 + (share_a || share_b);
  plan.order = TileOrder(p, Tile::kRows << share_b, Tile::kCols << share_a);
  plan.out_is_mapped = Tile::kCols >= kRowElements && p.out_row_stride % 8 == 0;
  if (plan.out_is_mapped) {
    const Layout out{p.out, p.b.lines, p.a.lines, p.batch, p.out_row_stride, p.out_batch_stride};
    plan.out_map = map_boxes(out, kWarpRows);
  }
  const int rest = Tile::kWarps * kWarpBoxes * kBoxBytes + kBarrierBytes;
  plan.steps = ceil_div(p.depth, Tile::kSlices * kRowElements);
  plan.stage_bytes = Tile::kSlices * (rows + Tile::kCols) * kRowBytes;
  plan.stages = min((most_shared_bytes() - rest) / plan.stage_bytes, kMostStages);

  const int64_t clusters = clamp(plan.order.count, 1, sm_count() / plan.cluster);
  Grid grid{clusters * plan.cluster, Tile::kThreads, stream};
  grid.shared_bytes = plan.stages * plan.stage_bytes + rest;
  grid.cluster = plan.cluster;
  launch(multiply_tiles<T, Tile>, grid, plan);
}

template <typename T, typename... Tile>
void run_cheapest(const Product& p, Stream stream, TileList<Tile...>) {
  const int64_t costs[]{cost<Tile>(p)...};
  void (*const runs[])(const Product&, Stream){run<T, Tile>...};
  int best = 0;
  for (int i = 1; i < sizeof...(Tile); ++i) best = costs[i] < costs[best] ? i : best;
  runs[best](p, stream);
}

}  // namespace

void multiply_on_tensor_cores(const Product& p, Stream stream) {
  bind_context();
  p.dtype == Dtype::kFloat16 ? run_cheapest<Half>(p, stream, Tiles{})
                             : run_cheapest<Bfloat16>(p, stream, Tiles{});
}

}  // namespace kg::matmul

#endif
