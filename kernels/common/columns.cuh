// Shares out the rows that run along the middle axis of a contiguous (before, length, after).
//
// Neighbouring lanes take neighbouring rows, which are neighbours in memory too. A thread holds 32
// values of one row, or of two 16-bit ones. Several threads share a longer row, and a very long one
// is cut into parts, which then count as rows. Of short rows, a thread holds several. Where `after`
// is too small for lanes to read whole lines, a block's rows are one run of memory, and are staged
// in shared memory.
#pragma once

#include "divisor.cuh"
#include "runs.cuh"

namespace kg {

constexpr int kHeld = 32, kLongestShort = kHeld / 2, kMostColumnThreads = 1024;

struct Columns {
  static constexpr int kMostDivided = 1 << 15;

  Slabs whole;
  int length;  // of a full part
  int64_t parts;
  bool is_short;
  // A thread's values come in groups of neighbours: one for each short row, or else for each
  // stripe.
  int group;
  int lanes, threads;  // of a block
  // A thread's two rows are neighbours if they can move together, or if they are only read.
  bool paired, neighbours;
  int tile_bytes;  // zero unless staged

  // The rows in which threads start: `width` to a slab, `rows` to a block, and `count` in all.
  int64_t width, count;
  Divisor by_width;
  int rows, rows_per_block;  // the second includes the staged rows that no thread starts in

  // A thread's short rows lie `apart` rows apart, in the same slab if `in_slab`. Those that start
  // in the first `longer` columns, or else slabs, have one more than `least`.
  int64_t apart, longer;
  int least;
  bool in_slab;

  // Value n lies offsets[n] bytes after a thread's first, and exists if ranks[n] is below its
  // limit.
  int64_t offsets[kHeld];
  int ranks[kHeld];

  // `out` is null if nothing is stored.
  Columns(const Slabs& whole, int most_length, int stripe, Dtype dtype, const void* x,
          const void* out, int usual_threads)
      : whole(whole),
        length(clamp(whole.length, 1, most_length)),
        parts(ceil_div(whole.length, length)),
        is_short(length <= kLongestShort) {
    group = is_short ? max(power_of_two(length, kHeld), 4)
                     : kHeld / power_of_two(ceil_div(length, stripe), kHeld);
    size_block(ceil_div(min(length, stripe), group), bytes_of(dtype), usual_threads);
    const auto addresses = reinterpret_cast<uintptr_t>(x) | reinterpret_cast<uintptr_t>(out);
    paired = whole.after % 2 == 0 && addresses % 4 == 0, neighbours = paired || !out;
    width = whole.after, count = whole.before * parts * width, rows_per_block = rows;
    if (is_short) spread_short_rows();
    by_width = Divisor(clamp(width, 1, kMostDivided));
    for (int n = 0; n < kHeld; ++n) {
      const int which = n / group, position = n % group + (is_short ? 0 : which * stripe);
      const int64_t of_row = is_short ? which * apart * (in_slab ? 1 : length) : 0;
      offsets[n] = (of_row + position * whole.after) * bytes_of(dtype);
      ranks[n] = position >= length ? INT32_MAX
                 : !is_short        ? position
                 : tile_bytes       ? which * rows
                                    : which;
    }
  }

  Grid grid(Stream stream) const {
    Grid grid{ceil_div(count, rows_per_block), threads, stream};
    grid.shared_bytes = shared_bytes();
    return grid;
  }

  // The values that stand for a block's rows once each warp has combined its own.
  __host__ __device__ int exchanged() const {
    return lanes < kWarp ? threads / kWarp * lanes : threads;
  }

  __host__ __device__ int shared_bytes() const {
    return tile_bytes + (threads > lanes ? 4 * sizeof(float) * exchanged() : 0);
  }

 private:
  void size_block(int shares, int bytes, int usual_threads) {
    const auto lanes_within = [&](int most_threads) {
      return power_of_two(most_threads / shares + 1, 1 << 30) / 2;
    };
    const auto take_at_least = [&](int least_lanes) {
      lanes = max(lanes_within(usual_threads), least_lanes);
      threads = round_up(lanes * shares, kWarp), rows = lanes * 4 / bytes;
    };
    if (whole.after * bytes < kLineBytes) {
      take_at_least(power_of_two(ceil_div(whole.after * bytes, 4), 1 << 30));
      rows -= rows % whole.after;
      tile_bytes = room_for_run(rows * (is_short ? kHeld / group : 1) * length * bytes);
      if (threads <= kMostColumnThreads / 2 && shared_bytes() <= most_shared_bytes()) return;
    }
    take_at_least(min(kWarp, lanes_within(kMostColumnThreads / 2)));
    tile_bytes = 0;
  }

  // Along whichever axis leaves fewer threads with rows to spare.
  void spread_short_rows() {
    const int groups = kHeld / group;
    const int64_t cols = round_up(ceil_div(whole.after, groups), kWarp),
                  slabs = ceil_div(whole.before, groups);
    in_slab = !tile_bytes && whole.before * cols <= slabs * whole.after;
    if (tile_bytes) {
      apart = rows, rows_per_block = rows * groups;
    } else if (in_slab) {
      apart = width = cols, count = whole.before * cols;
      least = whole.after / cols, longer = whole.after % cols;
    } else {
      apart = count = slabs * whole.after;
      least = whole.before / slabs, longer = whole.before % slabs;
    }
  }
};

}  // namespace kg
