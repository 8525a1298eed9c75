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
float cost(const Product& p) {
  constexpr int kLoadedPerCycle = 52, kReadPerCycle = 1600;  // bytes
  if (Tile::kRows > kGroupRows && p.a.lines <= kGroupRows) return INFINITY;
  const int multiplying = Tile::kRows / kGroupRows * max(Tile::kCols * 23 / 10, 96);
  const int loading = (loaded_rows(p, Tile::kRows) + Tile::kCols) * kRowBytes / kLoadedPerCycle;
  const int64_t waves = TileOrder(p, Tile::kRows, Tile::kCols).waves();
  const int64_t reading = (p.b.batch_stride ? p.batch : 1) * p.b.lines * kRowBytes / kReadPerCycle;
  const int64_t depth = ceil_div(p.depth, p.parts);
  const int64_t slices = round_up(depth, Tile::kSlices * kRowElements) / kRowElements;
  return slices * max(waves * max(multiplying, loading), p.parts * reading);
}

// A tile that is left without a partner costs an idle block in each column of tiles.
Cluster cluster_of(const Product& p, int tile_rows) {
  const int64_t down = ceil_div(p.a.lines, tile_rows);
  return {tile_rows > kGroupRows && (down % 2 == 0 || down > 32) ? 2 : 1, 1};
}

Feed feed(const Operand& x, const Product& p, int lines, int slices) {
  const bool along = x.depth_stride == 1, batched = x.batch_stride != 0;
  const int64_t count = batched ? p.batch : 1;
  Feed feed{.along_depth = along, .batched = batched, .slice_bytes = lines * kRowBytes};
  feed.whole_stage = along ? p.depth % kRowElements == 0 : lines == panel_lines(lines);
  if (!feed.whole_stage) slices = 1;
  feed.map = along ? map_boxes({x.data, p.depth, x.lines, count, x.line_stride, x.batch_stride},
                               kRowElements, lines, slices)
                   : map_boxes({x.data, x.lines, p.depth, count, x.depth_stride, x.batch_stride},
                               panel_lines(lines), slices * kRowElements, 1);
  return feed;
}

template <typename T, typename Tile>
void run(const Product& p, Stream stream) {
  const int rows = loaded_rows(p, Tile::kRows);
  const Cluster cluster = cluster_of(p, Tile::kRows);
  Plan plan{};
  plan.product = p;
  plan.feeds[0] = feed(p.a, p, rows, Tile::kSlices);
  plan.feeds[1] = feed(p.b, p, Tile::kCols, Tile::kSlices);
  plan.cluster = cluster;
  plan.order = TileOrder(p, cluster.down * Tile::kRows, cluster.across * Tile::kCols);
  plan.in_words = writes_words(p);
  const int rest = Tile::kWarps * kBoxBytes + kBarrierBytes;
  plan.steps = ceil_div(p.depth, Tile::kSlices * kRowElements);
  plan.stage_bytes = Tile::kSlices * (rows + Tile::kCols) * kRowBytes;
  plan.stages = min((most_shared_bytes() - rest) / plan.stage_bytes, kMostStages);

  // No more blocks than finish in as many waves: idle SMs leave their power to the others.
  const int64_t waves = ceil_div(plan.order.count, sm_count() / cluster.size());
  Grid grid{ceil_div(plan.order.count, waves) * cluster.size(), Tile::kThreads, stream};
  grid.shared_bytes = plan.stages * plan.stage_bytes + rest;
  grid.cluster = cluster.size();
  launch(multiply_tiles<T, Tile>, grid, plan);
}

template <typename T, typename... Tile>
void run_cheapest(const Product& p, Stream stream, TileList<Tile...>) {
  cheapest(Choice{run<T, Tile>, cost<Tile>(p)}...).run(p, stream);
}

}  // namespace

void multiply_on_tensor_cores(const Product& p, Stream stream) {
  bind_context();
  p.dtype == Dtype::kFloat16 ? run_cheapest<Half>(p, stream, Tiles{})
                             : run_cheapest<Bfloat16>(p, stream, Tiles{});
}

}  // namespace kg::matmul

#endif
