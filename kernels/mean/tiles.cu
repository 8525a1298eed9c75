// The sum of rows that are not whole words, or that have few columns. A block reads a run of memory
// in words, and sums it in shared memory, 32 values to a thread at a time. Reading bounds it.

#include "../common/divisor.cuh"
#include "../common/runs.cuh"
#include "../common/tree.cuh"
#include "level.cuh"

namespace kg::mean {
namespace {

constexpr int kRun = 32, kUsualTileBytes = 16 << 10, kMostThreads = 256;

// A slab is one index of the first axis of (before, length, after). A tile is one run of memory,
// which holds several slabs or a part of one.
struct Tiling {
  Slabs whole;
  int slabs, length;  // of a full tile
  Divisor width, rows;
  uint32_t parts;
  int bytes;
  bool turns_slabs;  // whether many of them start in the same bank

  Tiling(const Slabs& whole, Dtype dtype) : whole(whole), width(whole.after) {
    const int line_bytes = whole.after * bytes_of(dtype);
    length = clamp(whole.length, 1, power_of_two(kUsualTileBytes / line_bytes, 1 << 30));
    parts = ceil_div(whole.length, length);
    slabs = parts > 1 ? 1 : clamp(kUsualTileBytes / (length * line_bytes), 1, whole.before);
    rows = Divisor(slabs * whole.after);
    bytes = room_for_run(slabs * length * line_bytes);
    turns_slabs = length * line_bytes % 32 == 0;
  }
};

template <typename T>
struct Tile {
  int64_t first_row;  // counting the rows of the whole tensor
  int part, length, rows, pitch;
  const T* held;

  // All threads of the block must call it together.
  __device__ Tile(const Tiling& tiling, const T* tensor, void* shared) : pitch(tiling.width.value) {
    const Slabs& whole = tiling.whole;
    const int64_t slab = int64_t{blockIdx.x / tiling.parts} * tiling.slabs;
    part = blockIdx.x % tiling.parts;
    const int64_t position = int64_t{part} * tiling.length;
    first_row = slab * pitch;
    length = min(whole.length - position, int64_t{tiling.length});
    rows = min(whole.before - slab, int64_t{tiling.slabs}) * pitch;
    held = start_run(shared, tensor + (slab * whole.length + position) * pitch, rows * length);
    finish_runs();
  }
};

template <typename T>
__global__ void __launch_bounds__(kMostThreads)
    sum_tiles(const __grid_constant__ Reduction r, const __grid_constant__ Tiling tiling,
              float* subtrees) {
  uint8_t* shared = dynamic_shared();
  let_next_kernel_start();
  wait_for_previous_kernel();
  const Tile<T> tile(tiling, static_cast<const T*>(r.data), shared);
  const int rows = tiling.rows.value;
  float* sums = reinterpret_cast<float*>(shared + tiling.bytes);

  // Sums the runs of each row, whose `count` values lie `pitch` apart. Returns how many there are.
  const auto sum_runs = [&](auto start_of_row, int pitch, int count) {
    const int runs = (count + kRun - 1) / kRun;
#pragma unroll 1
    for (int item = threadIdx.x; item < runs * rows; item += blockDim.x) {
      const int run = tiling.rows.into(item), row = item - run * rows;
      if (row >= tile.rows) continue;
      // Runs and slabs whose values start in the same bank take them in different orders.
      const int turn = run + (tiling.turns_slabs ? tiling.width.into(row) * runs : 0);
      // Adding zero turns -0 into 0, as the other kernels do.
      const float sum = 0.0f + tree_in_memory(start_of_row(row) + run * kRun * pitch, pitch,
                                              count - run * kRun, turn);
      if (runs > 1) {
        sums[item] = sum;
      } else if (subtrees) {
        subtrees[(tile.first_row + row) * tiling.parts + tile.part] = sum;
      } else {
        write_mean(r, tile.first_row + row, sum);
      }
    }
    return runs;
  };
  const auto start_in_tile = [&](int row) {
    return tile.held + row + tiling.width.into(row) * (tile.length - 1) * tile.pitch;
  };
  int count = sum_runs(start_in_tile, tile.pitch, tile.length);
#pragma unroll 1
  while (count > 1) {
    __syncthreads();
    const float* before = sums;
    sums += count * rows;
    count = sum_runs([&](int row) { return before + row; }, rows, count);
  }
}

}  // namespace

int64_t sum_level_in_tiles(Reduction& r, bool early, Scratch& scratch, Stream stream) {
  const Tiling tiling({r.count / r.stride, r.length, r.stride}, r.dtype);
  const int items = ceil_div(tiling.length, kRun) * tiling.rows.value;
  const int threads = round_up(ceil_div(items, ceil_div(items, kMostThreads)), kWarp);
  Grid grid{ceil_div(tiling.whole.before, tiling.slabs) * tiling.parts, max(threads, 2 * kWarp),
            stream, early};
  // Each later step leaves at most half as many sums.
  grid.shared_bytes = tiling.bytes + (tiling.length > kRun ? 2 * items * sizeof(float) : 0);
  float* subtrees = nullptr;
  if (tiling.parts > 1) {
    subtrees = static_cast<float*>(scratch.take(r.count * tiling.parts * sizeof(float)));
  }
  with_element(r.dtype, [&]<typename T>(T) { launch(sum_tiles<T>, grid, r, tiling, subtrees); });
  continue_from(r, subtrees, tiling.parts, /*along=*/true);
  return tiling.parts;
}

}  // namespace kg::mean
