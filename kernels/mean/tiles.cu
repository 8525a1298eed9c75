// The sum of rows that are not whole words, such as odd ones or those of three columns. A block
// reads a run of memory in words, and sums it in shared memory, 32 values to a thread at a time.
// Reading bounds it.

#include "../common/slabs.cuh"
#include "../common/tree.cuh"
#include "level.cuh"

namespace kg::mean {
namespace {

constexpr int kRun = 32;

template <typename T>
__global__ void __launch_bounds__(kMostTileThreads)
    sum_tiles(const __grid_constant__ Reduction r, const __grid_constant__ Tiling tiling,
              float* subtrees) {
  extern __shared__ __align__(128) uint8_t shared[];
  let_next_kernel_start();
  wait_for_previous_kernel();
  const Tile<T> tile(tiling, blockIdx.x, static_cast<const T*>(r.data), shared);
  const int rows = tiling.rows.value;
  float* sums = reinterpret_cast<float*>(shared + tiling.bytes);

  // Sums the runs of each row, whose `count` values lie `pitch` apart. Returns how many there are.
  const auto sum_runs = [&](auto start_of_row, int pitch, int count) {
    const int runs = (count + kRun - 1) / kRun;
#pragma unroll 1
    for (int item = threadIdx.x; item < runs * rows; item += blockDim.x) {
      const int run = tiling.rows.into(item), row = item - run * rows;
      if (row >= tile.rows) continue;
      // Adding zero turns -0 into 0, as the other kernels do.
      const float sum = 0.0f + tree_in_memory(start_of_row(row) + run * kRun * pitch, pitch,
                                              count - run * kRun, run % kRun);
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
  int count = sum_runs([&](int row) { return tile.row(row); }, tile.pitch, tile.length);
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
  const int most_length = power_of_two(kUsualTileBytes / (r.stride * bytes_of(r.dtype)), 1 << 30);
  const Tiling tiling({r.count / r.stride, r.length, r.stride}, most_length, kMostColumnsInTiles, r.dtype);
  const int items = ceil_div(tiling.length, kRun) * tiling.rows.value;
  // Each later step leaves at most half as many sums.
  Grid grid = tiling.grid(items, tiling.length > kRun ? 2 * items * sizeof(float) : 0, stream);
  grid.early = early;
  float* subtrees = nullptr;
  if (tiling.parts > 1) {
    subtrees = static_cast<float*>(scratch.take(r.count * tiling.parts * sizeof(float)));
  }
  with_element(r.dtype, [&]<typename T>(T) { launch(sum_tiles<T>, grid, r, tiling, subtrees); });
  continue_from(r, subtrees, tiling.parts, /*along=*/true);
  return tiling.parts;
}

}  // namespace kg::mean
