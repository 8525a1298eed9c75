// The columns that a lane takes, where teams of `lanes` read neighbouring rows of floats in shared
// memory. Teams whose rows start in the same bank start at different columns, and go round.
#pragma once

#include "../common/team.cuh"

namespace kg::reparam {

struct OwnColumns {
  int lanes, lane, first;
  int cols, count;

  __device__ OwnColumns(int lanes, int cols)
      : lanes(lanes), lane(threadIdx.x & (lanes - 1)), cols(cols) {
    const int shift = __ffs(lanes) - 1, common = min(cols & -cols, kWarp);
    first = lane + lanes * ((threadIdx.x % kWarp >> shift) * common / kWarp);
    count = (cols - lane + lanes - 1) >> shift;
  }

  // Calls `use(read(col))` for each, and reads one column ahead.
  template <typename Read, typename Use>
  __device__ __forceinline__ void for_each(Read read, Use use) const {
    if (count == 0) return;
    const auto after = [&](int col) { return col + lanes < cols ? col + lanes : lane; };
    int col = first;
    auto even = read(col);
#pragma unroll 1
    for (int left = count; left > 1; left -= 2) {
      const int next = after(col);
      const auto odd = read(next);
      use(even);
      even = read(col = after(next));
      use(odd);
    }
    if (count & 1) use(even);
  }
};

}  // namespace kg::reparam
