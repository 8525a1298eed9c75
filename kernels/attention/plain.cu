// Attention and its gradients by fused multiply-adds, for any dtype, head size and GPU.
//
// A block keeps 32 rows and 128 of their output columns, and passes over the other side's rows 32
// at a time: over keys for the output and the gradient of q, and over queries for those of k and v.
// A warp has 8 rows. Its lanes are the passing rows for the scores, and the columns for the sums.
// The forward pass counts its blocks of keys from the origin. Bound by reading shared memory.

#include "weights.cuh"

namespace kg::attention {
namespace {

constexpr int kRows = 32, kWarpRows = 8, kThreads = kRows / kWarpRows * kWarp;
constexpr int kCols = 4 * kWarp, kPitch = kCols + 4;

using Scores = float[kWarpRows];
using Sums = float4[kWarpRows];

__device__ int lane() { return threadIdx.x % kWarp; }

__device__ int first_row() { return threadIdx.x / kWarp * kWarpRows; }

// In the functions below, lane i of every warp gives the address of row i, or null for zeros.
class Workspace {
 public:
  // The products of the warp's own rows with this lane's passing row.
  __device__ void multiply(Dtype dtype, const char* own, const char* passing, int dim,
                           Scores& scores) {
    for (float& score : scores) score = 0;
    for (int col = 0; col < dim; col += kCols) {
      __syncthreads();
      load(own_, dtype, own, col, dim);
      load(passing_, dtype, passing, col, dim);
      __syncthreads();
#pragma unroll 2
      for (int i = 0; i < min(dim - col, kCols); i += 4) {
        const float4 b = at(passing_, lane(), i);
#pragma unroll
        for (int row = 0; row < kWarpRows; ++row) {
          const float4 a = at(own_, first_row() + row, i);
          scores[row] += fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, __fmul_rn(a.x, b.x))));
        }
      }
    }
  }

  // Adds the passing rows' columns from `col` on, each times its lane's weight.
  __device__ void add(Dtype dtype, const Scores& weights, const char* passing, int col, int dim,
                      Sums& sums) {
    __syncthreads();
    load(passing_, dtype, passing, col, dim);
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) own_[first_row() + row][lane()] = weights[row];
    __syncthreads();
    Sums part{};
#pragma unroll 4
    for (int i = 0; i < kRows; ++i) {
      const float4 b = at(passing_, i, 4 * lane());
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        const float a = own_[first_row() + row][i];
        float4& s = part[row];
        s = {fmaf(a, b.x, s.x), fmaf(a, b.y, s.y), fmaf(a, b.z, s.z), fmaf(a, b.w, s.w)};
      }
    }
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) {
      float4 &s = sums[row], &b = part[row];
      s = {__fadd_rn(s.x, b.x), __fadd_rn(s.y, b.y), __fadd_rn(s.z, b.z), __fadd_rn(s.w, b.w)};
    }
  }

 private:
  using Rows = float[kRows][kPitch];

  __device__ static float4 at(const Rows& rows, int row, int col) {
    return reinterpret_cast<const float4&>(rows[row][col]);
  }

  __device__ __noinline__ static void load(Rows& rows, Dtype dtype, const char* address, int first,
                                           int dim) {
    with_element(dtype, [&]<typename T>(T) {
#pragma unroll
      for (int i = 0; i < kWarpRows; ++i) {
        const int row = first_row() + i;
        const auto* from =
            reinterpret_cast<const T*>(__shfl_sync(kAllLanes, uint64_t(address), row));
#pragma unroll
        for (int col = lane(), n = 0; n < 4; col += kWarp, ++n) {
          rows[row][col] = from && first + col < dim ? float(__ldg(from + first + col)) : 0.0f;
        }
      }
    });
  }

  alignas(16) Rows own_, passing_;
};

__device__ __noinline__ void store(Dtype dtype, char* address, int row, int col, int dim,
                                   float4 values) {
  const uint64_t to = __shfl_sync(kAllLanes, uint64_t(address), first_row() + row);
  const float each[]{values.x, values.y, values.z, values.w};
  col += 4 * lane();
  with_element(dtype, [&]<typename T>(T) {
    for (int i = 0; i < 4; ++i) {
      if (to && col + i < dim) reinterpret_cast<T*>(to)[col + i] = T(each[i]);
    }
  });
}

__device__ float4 times(float4 a, float b) {
  return {__fmul_rn(a.x, b), __fmul_rn(a.y, b), __fmul_rn(a.z, b), __fmul_rn(a.w, b)};
}

// Null for a key that is not `wanted`, or whose page does not exist.
__device__ char* key_address(const Problem& p, const Heads& x, const Sequence& s, int head, int key,
                             bool wanted) {
  if (!wanted) return nullptr;
  if (!p.page_table)
    return row_address(x, element_bytes(p), s.keys.batch, head, s.keys.start + key);
  const int page = p.page_table[int64_t{s.number} * p.pages_per_sequence + key / x.tokens];
  if (page < 0 || page >= x.batches) return nullptr;
  return row_address(x, element_bytes(p), page, head, key % x.tokens);
}

__device__ char* query_address(const Problem& p, const Heads& x, const Sequence& s, int head,
                               int query, bool wanted) {
  if (!wanted) return nullptr;
  return row_address(x, element_bytes(p), s.queries.batch, head, s.queries.start + query);
}

// A block's tile of queries. Each lane describes the row of its number.
struct Queries {
  Tile tile;
  Sequence sequence;
  int head, query, key_head, col;
  bool exists;
  int64_t number;
  Span span;
  Reach reach;

  __device__ Queries(const Problem& p, const Tiling& tiling)
      : tile(tiling.find_queries(p, blockIdx.x % tiling.count())),
        sequence(p, tile.sequence),
        head(tiling.head_of(tile, lane())),
        query(tiling.token_of(tile, lane())),
        key_head(tile.head / group_of(p)),
        col(blockIdx.x / tiling.count() * kCols),
        exists(lane() < tiling.rows_of(tile, sequence.queries.length)),
        number(row_number(p.q, sequence.queries.batch, head, sequence.queries.start + query)),
        span(exists ? sequence.span(p, head, query) : Span{}) {
    reach.add(span);
    reach.across_warp();
  }

  __device__ char* in(const Problem& p, const Heads& x) const {
    return query_address(p, x, sequence, head, query, exists);
  }

  __device__ char* key_in(const Problem& p, const Heads& x, int key) const {
    return key_address(p, x, sequence, key_head, key, key >= reach.first && key < reach.end);
  }

  __device__ float mask(const Problem& p, float score, int row, int key) const {
    const Span own{of_row(span.first, row), of_row(span.packed, row)};
    return masked(p, score, own, sequence.number, of_row(head, row), of_row(query, row), key);
  }

  template <typename T>
  __device__ static T of_row(T value, int row) {
    return __shfl_sync(kAllLanes, value, first_row() + row);
  }
};

__global__ void __launch_bounds__(kThreads, 2)
    attend_rows(const __grid_constant__ Problem p, const Tiling tiling) {
  __shared__ Workspace space;
  const Queries rows(p, tiling);
  const float rate = rate_of(p);
  Weights weights[kWarpRows];
  Sums sums{};
  const int start = rows.reach.end ? rows.sequence.block_of(rows.reach.first, kRows) : 0;
  for (int first = start; first < rows.reach.end; first += kRows) {
    const int key = first + lane();
    Scores scores;
    space.multiply(p.dtype, rows.in(p, p.q), rows.key_in(p, p.k, key), p.q.dim, scores);
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) {
      Weights& w = weights[row];
      const float score = rows.mask(p, scores[row], row, key);
      sums[row] = times(sums[row], w.raise(across_lanes(score, Max{}), rate));
      scores[row] = weight_of(score, w.top, rate);
      w.sum = __fadd_rn(w.sum, scores[row]);
    }
    space.add(p.dtype, scores, rows.key_in(p, p.v, key), rows.col, p.v.dim, sums);
  }
#pragma unroll
  for (int row = 0; row < kWarpRows; ++row) {
    Weights& w = weights[row];
    w.sum = across_lanes(w.sum, Add{});
    const float4 s = sums[row];
    store(p.dtype, rows.in(p, p.out), row, rows.col, p.v.dim,
          {w.normalise(s.x), w.normalise(s.y), w.normalise(s.z), w.normalise(s.w)});
    if (p.log_sums && rows.exists && rows.col == 0 && lane() == first_row() + row) {
      p.log_sums[rows.number] = w.log_sum(rate);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    differentiate_queries(const __grid_constant__ Problem p, const __grid_constant__ Gradients g,
                          const QueryFacts* facts, const Tiling tiling) {
  __shared__ Workspace space;
  const Queries rows(p, tiling);
  const QueryFacts own = rows.exists ? facts[rows.number] : QueryFacts{};
  Sums sums{};
  for (int first = rows.reach.first; first < rows.reach.end; first += kRows) {
    const int key = first + lane();
    Scores scores, slopes;
    space.multiply(p.dtype, rows.in(p, p.q), rows.key_in(p, p.k, key), p.q.dim, scores);
    space.multiply(p.dtype, rows.in(p, g.out), rows.key_in(p, p.v, key), p.v.dim, slopes);
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) {
      const QueryFacts fact{rows.of_row(own.log_sum, row), rows.of_row(own.mean, row)};
      const float score = rows.mask(p, scores[row], row, key);
      slopes[row] = fact.share(score, rate_of(p)) * (slopes[row] - fact.mean);
      const int64_t number = rows.of_row(rows.number, row);
      if (g.scores && rows.col == 0 && score != -INFINITY) {
        g.scores[number * p.k.tokens + key] = slopes[row];
      }
    }
    space.add(p.dtype, slopes, rows.key_in(p, p.k, key), rows.col, p.k.dim, sums);
  }
#pragma unroll
  for (int row = 0; row < kWarpRows; ++row) {
    store(p.dtype, rows.in(p, g.q), row, rows.col, p.q.dim, times(sums[row], p.scale));
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    differentiate_keys(const __grid_constant__ Problem p, const __grid_constant__ Gradients g,
                       const QueryFacts* facts, const Tiling tiling) {
  __shared__ Workspace space;
  const Tile tile = tiling.find(p, p.k, p.key_offsets, blockIdx.x % tiling.count(), false);
  const Sequence s(p, tile.sequence);
  const int col = blockIdx.x / tiling.count() * kCols, own = tile.token + lane();
  const auto in = [&](const Heads& x, int length) {
    return key_address(p, x, s, tile.head, own, lane() < tiling.rows_of(tile, length));
  };
  const int2 seeing = s.queries_seeing(p, tile.token, tile.token + kRows);
  Sums of_keys{}, of_values{};
  for (int head = tile.head * group_of(p); head < (tile.head + 1) * group_of(p); ++head) {
    for (int first = seeing.x; first < seeing.y; first += kRows) {
      const int query = first + lane();
      const bool exists = query < seeing.y;
      QueryFacts fact;
      if (exists) fact = facts[row_number(p.q, s.queries.batch, head, s.queries.start + query)];
      const bool sees = fact.span.meets(tile.token, tile.token + kRows);
      if (!__any_sync(kAllLanes, sees)) continue;
      const char* q = query_address(p, p.q, s, head, query, exists);
      const char* grad = query_address(p, g.out, s, head, query, exists);
      Scores shares, slopes;
      space.multiply(p.dtype, in(p.k, s.keys.length), q, p.q.dim, shares);
      space.multiply(p.dtype, in(p.v, s.keys.length), grad, p.v.dim, slopes);
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        const int key = tile.token + first_row() + row;
        const float score = masked(p, shares[row], fact.span, s.number, head, query, key);
        shares[row] = fact.share(score, rate_of(p));
        slopes[row] = shares[row] * (slopes[row] - fact.mean);
      }
      space.add(p.dtype, slopes, q, col, p.q.dim, of_keys);
      space.add(p.dtype, shares, grad, col, p.v.dim, of_values);
    }
  }
  const int stored = run_of(p, p.k, p.key_offsets, s.number).length;
#pragma unroll
  for (int row = 0; row < kWarpRows; ++row) {
    store(p.dtype, in(g.k, stored), row, col, p.k.dim, times(of_keys[row], p.scale));
    store(p.dtype, in(g.v, stored), row, col, p.v.dim, of_values[row]);
  }
}

Grid grid_of(const Tiling& tiling, int cols, Stream stream) {
  return {tiling.count() * ceil_div(max(cols, 1), kCols), kThreads, stream};
}

}  // namespace

void attend_plainly(const Problem& p, Stream stream) {
  const Tiling tiling = Tiling::of_queries(p, kRows);
  launch(attend_rows, grid_of(tiling, p.v.dim, stream), p, tiling);
}

void differentiate_plainly(const Problem& p, const Gradients& g, const QueryFacts* facts,
                           Stream stream) {
  const Tiling queries = Tiling::of_queries(p, kRows), keys(p, p.k, p.key_offsets, 1, kRows);
  launch(differentiate_queries, grid_of(queries, p.q.dim, stream), p, g, facts, queries);
  launch(differentiate_keys, grid_of(keys, max(p.k.dim, p.v.dim), stream), p, g, facts, keys);
}

}  // namespace kg::attention
