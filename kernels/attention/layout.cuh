// Where a sequence's rows lie, which keys each query sees, and how the rows are cut into tiles.
#pragma once

#include <cfloat>

#include "../common/element.cuh"
#include "../common/team.cuh"
#include "attention.h"

namespace kg::attention {

// Keys are summed in segments of this many, counted from the origin.
constexpr int kSegmentKeys = 1024;

// A query sees no key outside [first, end). Unless it is uneven, it sees all of those, and the
// mask adds nothing to their scores.
struct alignas(8) Span {
  int first = 0, packed = 0;

  __device__ static Span of(int first, int end, bool uneven) {
    return first < end ? Span{first, 2 * end + uneven} : Span{};
  }

  __device__ int end() const { return packed >> 1; }
  __device__ bool is_uneven() const { return packed & 1; }
  __device__ bool holds(int key) const { return first <= key && key < end(); }
  __device__ bool meets(int low, int high) const { return first < high && low < end(); }
};

__host__ __device__ inline int group_of(const Problem& p) { return p.q.heads / p.k.heads; }

inline int64_t usual_queries(const Problem& p) {
  return ceil_div(p.q.tokens, p.query_offsets ? max(p.sequences, 1) : 1);
}

__host__ __device__ inline int64_t count_rows(const Heads& x) {
  return int64_t{x.batches} * x.heads * x.tokens;
}

// The number of a row, as if `x` were contiguous.
__device__ inline int64_t row_number(const Heads& x, int batch, int head, int token) {
  return (int64_t{batch} * x.heads + head) * x.tokens + token;
}

__device__ inline char* row_address(const Heads& x, int bytes, int batch, int head, int token) {
  return static_cast<char*>(x.data) +
         bytes * (batch * x.batch_stride + head * x.head_stride + token * x.token_stride);
}

__device__ inline int element_bytes(const Problem& p) { return p.dtype == Dtype::kFloat32 ? 4 : 2; }

// The tokens of one sequence in a tensor.
struct Run {
  int batch, start, length;
};

// The tokens after the last offset count as one more sequence, which sees nothing and is not seen.
// Offsets are clamped, so that bad ones cannot reach outside the tensor.
__device__ inline int offset_of(const Problem& p, const int* offsets, int tokens, int sequence) {
  return sequence == 0            ? 0
         : sequence > p.sequences ? tokens
                                  : min(max(offsets[sequence], 0), tokens);
}

__device__ inline Run run_of(const Problem& p, const Heads& x, const int* offsets, int sequence) {
  if (!offsets) return {sequence, 0, sequence < p.sequences ? x.tokens : 0};
  const int start = offset_of(p, offsets, x.tokens, sequence);
  return {0, start, max(offset_of(p, offsets, x.tokens, sequence + 1) - start, 0)};
}

struct Sequence {
  int number;
  Run queries, keys;  // of which `keys.length` may be seen
  int origin;         // from -1023 to 0, since only its place in a segment matters

  Sequence() = default;

  __device__ Sequence(const Problem& p, int number)
      : number(number),
        queries(run_of(p, p.q, p.query_offsets, number)),
        keys(run_of(p, p.k, p.key_offsets, number)),
        origin(0) {
    if (number >= p.sequences) {
      keys.length = 0;
      return;
    }
    if (p.page_table) keys.length *= p.pages_per_sequence;
    if (p.key_lengths) keys.length = min(max(p.key_lengths[number], 0), keys.length);
    if (p.origins) origin = -int(-uint32_t(p.origins[number * p.origin_stride]) % kSegmentKeys);
  }

  // The last query is at the position of the last key.
  __device__ int diagonal() const { return keys.length - queries.length; }

  // The first key of the block of `size` keys, a power of two, that holds `key`.
  __device__ int block_of(int key, int size) const { return key - ((key - origin) & (size - 1)); }

  __device__ Span span(const Problem& p, int head, int query) const {
    int first = 0, end = keys.length;
    bool uneven = false;
    if (p.causal) end = query + diagonal() + 1, first = max(end - p.window, 0);
    if (const Mask& m = p.mask; m.data) {
      const int64_t line = int64_t{min(number, m.batches - 1)} * m.heads + min(head, m.heads - 1);
      const Span own = m.spans[line * m.queries + min(query, m.queries - 1)];
      first = max(first, own.first), end = min(end, own.end()), uneven = own.is_uneven();
    }
    return Span::of(first, end, uneven);
  }

  // The queries that may see the keys from `first` up to `end`, whatever the mask says.
  __device__ int2 queries_seeing(const Problem& p, int first, int end) const {
    if (first >= keys.length) return {0, 0};
    if (!p.causal) return {0, queries.length};
    const int64_t last = int64_t{end} - diagonal() + p.window - 1;
    return {max(first - diagonal(), 0), int(clamp(last, 0, queries.length))};
  }
};

// The keys that a warp's rows see.
struct Reach {
  int first = INT32_MAX, end = 0;

  __device__ void add(Span span) {
    if (span.end()) first = min(first, span.first), end = max(end, span.end());
  }

  __device__ void across_warp() {
    first = -across_lanes(-first, Max{}), end = across_lanes(end, Max{});
  }
};

// An additive mask hides a key with -inf, or with the lowest finite value of its dtype.
template <typename E>
__device__ bool hides(E value) {
  if constexpr (std::is_same_v<E, uint8_t>) {
    return !value;
  } else {
    constexpr float kLowest = std::is_same_v<E, Half>       ? -65504.0f
                              : std::is_same_v<E, Bfloat16> ? -0x1.fep127f
                                                            : -FLT_MAX;
    return float(value) <= kLowest;
  }
}

// Scores are kept unscaled, so that adding zero leaves their bits alone.
template <typename E>
__device__ float with_mask(const Problem& p, float score, E value) {
  if constexpr (!std::is_same_v<E, uint8_t>)
    score = __fmaf_rn(float(value), p.inverse_scale, score);
  return hides(value) ? -INFINITY : score;
}

template <typename E>
__device__ const E* mask_row(const Mask& m, int sequence, int head, int query) {
  return static_cast<const E*>(m.data) + sequence * m.batch_stride + head * m.head_stride +
         query * m.query_stride;
}

__device__ inline float masked(const Problem& p, float score, Span span, int sequence, int head,
                               int query, int key) {
  if (!span.holds(key)) return -INFINITY;
  if (!span.is_uneven()) return score;
  const auto apply = [&]<typename E>(E) {
    score = with_mask(p, score, mask_row<E>(p.mask, sequence, head, query)[key]);
  };
  p.mask.additive ? with_element(p.dtype, apply) : apply(uint8_t{});
  return score;
}

// Some tokens of one sequence, in `Tiling::pack` neighbouring heads. The heads change fastest.
struct Tile {
  int sequence, head, token;
};

// Numbers the tiles of a tensor. A line is the tiles of the same heads in one batch. The lines are
// taken in sections whose keys fit in L2 together, and in each section the longest work comes
// first.
struct Tiling {
  int pack, tokens;  // of a tile
  int lines_per_batch, lines, tiles_per_line, lines_per_section;

  Tiling(const Problem& p, const Heads& x, const int* offsets, int pack, int rows)
      : pack(pack), tokens(clamp(x.tokens, 1, rows / pack)), lines_per_batch(x.heads / pack) {
    const int64_t all_lines = int64_t{x.batches} * lines_per_batch;
    const int64_t each = offsets ? x.tokens / tokens + p.sequences + 1 : ceil_div(x.tokens, tokens);
    if (all_lines * (each + 1) > INT32_MAX / 2) fail("the input needs too large a grid");
    lines = all_lines, tiles_per_line = each;
    const int64_t keys = p.k.tokens * int64_t{p.page_table ? p.pages_per_sequence : 1};
    const int64_t bytes = keys * (p.k.dim + p.v.dim) * bytes_of(p.dtype) * p.k.heads;
    const int64_t fitting = (int64_t{16} << 20) * lines_per_batch / (bytes + 1);
    lines_per_section = max(int(ceil_div(lines, ceil_div(lines + 1, fitting + 1))), 1);
  }

  // The tiles of at most `rows` queries, with as many heads of a group as gives the fewest tiles.
  static Tiling of_queries(const Problem& p, int rows) {
    const int group = group_of(p);
    const int64_t usual = usual_queries(p);
    const auto tiles = [&](int pack) { return group / pack * ceil_div(usual, rows / pack); };
    int best = 1;
    for (int pack = 2; pack <= min(group, rows); ++pack) {
      if (group % pack == 0 && tiles(pack) <= tiles(best)) best = pack;
    }
    return {p, p.q, p.query_offsets, best, rows};
  }

  __host__ __device__ int count() const { return lines * tiles_per_line; }

  // With offsets, some tiles lie past the end of their sequence.
  __device__ Tile find(const Problem& p, const Heads& x, const int* offsets, int index,
                       bool last_first) const {
    const int first_line = index / (lines_per_section * tiles_per_line) * lines_per_section;
    const int width = min(lines_per_section, lines - first_line);
    index -= first_line * tiles_per_line;
    const int line = first_line + index % width, head = line % lines_per_batch * pack;
    const int tile = last_first ? tiles_per_line - 1 - index / width : index / width;
    if (!offsets) return {line / lines_per_batch, head, tile * tokens};
    const auto first_tile = [&](int s) { return offset_of(p, offsets, x.tokens, s) / tokens + s; };
    int low = 0;
    for (int high = p.sequences; low < high;) {
      const int middle = (low + high + 1) / 2;
      first_tile(middle) <= tile ? low = middle : high = middle - 1;
    }
    return {low, head, int(clamp(int64_t{tile - first_tile(low)} * tokens, 0, x.tokens))};
  }

  __device__ Tile find_queries(const Problem& p, int index) const {
    return find(p, p.q, p.query_offsets, index, true);
  }

  __device__ int head_of(const Tile& tile, int row) const { return tile.head + row % pack; }

  __device__ int token_of(const Tile& tile, int row) const { return tile.token + row / pack; }

  // The rows of a tile that exist, in a sequence of `length` tokens.
  __device__ int rows_of(const Tile& tile, int length) const {
    return min(max(length - tile.token, 0), tokens) * pack;
  }
};

}  // namespace kg::attention
