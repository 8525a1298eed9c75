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

// Rough cycles for the product: those of the tensor cores, of an SM's loads, or of reading B from
// memory. Where memory is the limit the larger tile wins, since it reads A less often.
template <typename Tile>
int64_t cost(const Product& p) {
  constexpr int kLoadedPerCycle = 52, kReadPerCycle = 1600;  // bytes
  if (Tile::kCols < kRowElements && p.b.depth_stride != 1) return INT64_MAX;
  if (Tile::kRows > kGroupRows && p.a.lines <= kGroupRows) return INT64_MAX;
  const int multiplying = Tile::kRows / kGroupRows * max(Tile::kCols * 23 / 10, 96);
  const int loading = (loaded_rows(p, Tile::kRows) + Tile::kCols) * kRowBytes / kLoadedPerCycle;
  const int64_t waves = TileOrder(p, Tile::kRows, Tile::kCols).waves();
  const int64_t reading = (p.b.batch_stride ? p.batch : 1) * p.b.lines * kRowBytes / kReadPerCycle;
  const int64_t depth = ceil_div(p.depth, p.parts);
  const int64_t slices = round_up(depth, Tile::kSlices * kRowElements) / kRowElements;
  return slices * max(waves * max(multiplying, loading), p.parts * reading);
}

Feed feed(const Operand& x, const Product& p, int lines, int slices, bool halved) {
  const bool along = x.depth_stride == 1, batched = x.batch_stride != 0;
  const int64_t count = batched ? p.batch : 1;
  const Layout layout =
      along ? Layout{x.data, p.depth, x.lines, count, x.line_stride, x.batch_stride}
            : Layout{x.data, x.lines, p.depth, count, x.depth_stride, x.batch_stride};
  const bool whole_stage = along && slices > 1 && p.depth % kRowElements == 0;
  const int box_runs = (along ? lines : kRowElements) >> halved;
  return {map_boxes(layout, box_runs, whole_stage ? slices : 1),
          along,
          batched,
          halved,
          whole_stage,
          lines * kRowBytes,
          box_runs};
}

template <typename T, typename Tile>
void run(const Product& p, Stream stream) {
  const int rows = loaded_rows(p, Tile::kRows);
  // A tile that is left without a partner costs an idle block in each column of tiles.
  const int64_t down = ceil_div(p.a.lines, Tile::kRows);
  const bool paired = Tile::kRows > kGroupRows && (down % 2 == 0 || down > 32);

  Plan plan{};
  plan.product = p;
  plan.feeds[0] = feed(p.a, p, rows, Tile::kSlices, false);
  plan.feeds[1] = feed(p.b, p, Tile::kCols, Tile::kSlices, paired);
  plan.cluster = paired ? 2 : 1;
  plan.order = TileOrder(p, plan.cluster * Tile::kRows, Tile::kCols);
  plan.in_words =
      p.out_row_stride % 8 == 0 && (!p.bias || (p.bias_stride == 1 && is_aligned(p.bias)));
  const int rest = Tile::kWarps * kBoxBytes + kBarrierBytes;
  plan.steps = ceil_div(p.depth, Tile::kSlices * kRowElements);
  plan.stage_bytes = Tile::kSlices * (rows + Tile::kCols) * kRowBytes;
  plan.stages = min((most_shared_bytes() - rest) / plan.stage_bytes, kMostStages);

  // No more blocks than finish in as many waves: idle SMs leave their power to the others.
  const int64_t waves = ceil_div(plan.order.count, sm_count() / plan.cluster);
  const int64_t clusters = ceil_div(plan.order.count, waves);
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
