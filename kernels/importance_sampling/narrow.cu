// w[n] = sum over k of pi[k] N(x[n]; mu[k], std[k]) / N(x[n]; q_mu, q_std), and the sums of w,
// w^2 and w x, in one pass over the samples, for up to 128 columns and 8 components.
//
// kLanes lanes share a row, four columns each, and keep their columns' parameters in registers:
// a component costs two multiply-adds a value. The grid is persistent, and each thread streams
// its values through a ring of its own in shared memory, so the loop has no barrier. Weights are
// relative to the warp's largest so far, which seldom changes. Memory bounds it.

#include "../common/async_copy.cuh"
#include "../common/element.cuh"
#include "sums.cuh"

namespace kg::importance {
namespace {

constexpr int kRows = 4;    // rows that a thread holds at once
constexpr int kStages = 2;  // tiles in its ring

__host__ __device__ constexpr int blocks_per_sm(int slots) { return slots == 4 ? 4 : 3; }

// Adding a table of kRows x kSlots values over the lanes of a row would take a shuffle for each
// value and lane bit. Instead each step halves the table: a lane keeps the entries with one index
// bit clear and takes its partner's with that bit set. Every lane numbers its rows and components
// XOR its own lane bits, so those are the same entries, and no step needs a select.
template <int kLanes, int kSlots>
struct Fold {
  static constexpr int kRowSplit = clamp(kLanes, 1, kRows);
  static constexpr int kSlotSplit = clamp(kLanes / kRowSplit, 1, kSlots);

  __device__ static int row(int r) { return r ^ (threadIdx.x % kRowSplit); }
  __device__ static int component(int s) { return s ^ (threadIdx.x / kRowSplit % kSlotSplit); }

  // Leaves whole sums where r is a multiple of kRowSplit and s of kSlotSplit.
  __device__ static void add(float (&table)[kRows][kSlots]) {
#pragma unroll
    for (int bit = 1; bit < kLanes; bit *= 2) {
      const int r_bit = bit < kRowSplit ? bit : 0;
      const int s_bit = !r_bit && bit < kRowSplit * kSlotSplit ? bit / kRowSplit : 0;
      const int r_step = r_bit ? 2 * r_bit : kRowSplit;
      const int s_step = r_bit ? 1 : s_bit ? 2 * s_bit : kSlotSplit;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int s = 0; s < kSlots; ++s) {
          if (r % r_step || s % s_step) continue;
          table[r][s] += __shfl_xor_sync(kAllLanes, table[r | r_bit][s | s_bit], bit);
        }
      }
    }
  }

  // From each lane's share of the weights of the rows that it kept, to all weights in every lane.
  __device__ static void spread(float (&weights)[kRows]) {
#pragma unroll
    for (int r = 0; r < kRows; r += kRowSplit) {
      weights[r] = across_lanes(weights[r], Add{}, kRowSplit, kRowSplit * kSlotSplit);
#pragma unroll
      for (int i = 1; i < kRowSplit; ++i)
        weights[r + i] = __shfl_xor_sync(kAllLanes, weights[r], i);
    }
  }
};

// A lane's four columns of every density, scaled so that log2 w = bias + |q|^2 - |t|^2, where
// y = x - centre, q = y q_scale and t = y scale + shift. Unused columns and slots are all zero.
//
// That form of t cancels where a component lies many of its own deviations from the centre. Then
// all are `distant`: shift is -mu, t = (x + shift) scale, and x itself is summed in place of y.
template <int kLanes, int kSlots>
struct Densities {
  using Sum = Fold<kLanes, kSlots>;
  Quad centre;
  float q_scale[4], scale[kSlots][4], shift[kSlots][4], bias[kRows][kSlots];
  bool distant;

  __device__ Densities(const Problem& p, int col) {
    const int dim = p.samples.cols, components = p.mix_weights.size;
    float log_weight[kSlots], log_stds[kSlots] = {}, largest_shift = 0;
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const int k = Sum::component(s);
      log_weight[s] = __log2f(k < components ? p.mix_weights.data[k * p.mix_weights.stride] : 0);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int d = min(col + i, dim - 1);
      const bool inside = col + i < dim;
      const float q_std = p.q_std.data[d * p.q_std.stride];
      centre[i] = p.q_mu.data[d * p.q_mu.stride];
      q_scale[i] = inside ? kRootHalfLog2E * fast_reciprocal(q_std) : 0;
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        const int k = min(Sum::component(s), components - 1);
        const float mu = p.mix_mus.data[k * p.mix_mus.row_stride + d * p.mix_mus.col_stride];
        const float std = p.mix_stds.data[k * p.mix_stds.row_stride + d * p.mix_stds.col_stride];
        scale[s][i] = inside ? kRootHalfLog2E * fast_reciprocal(std) : 0;
        shift[s][i] = -mu;
        largest_shift = fmaxf(largest_shift, fabsf((centre[i] - mu) * scale[s][i]));
        log_stds[s] += inside ? fast_log2(std) - fast_log2(q_std) : 0;
      }
    }
    distant = __any_sync(kAllLanes, largest_shift > kLargestShift);
#pragma unroll
    for (int i = 0; i < kRows * kSlots; ++i) bias[i / kSlots][i % kSlots] = log_stds[i % kSlots];
    Sum::add(bias);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) bias[0][s] = log_weight[s] - bias[0][s];
  }

  // From the distant form, which the constructor leaves, to the quicker one.
  __device__ void shift_to_centre() {
#pragma unroll
    for (int n = 0; n < 4 * kSlots; ++n) {
      shift[n / 4][n % 4] = (centre[n % 4] + shift[n / 4][n % 4]) * scale[n / 4][n % 4];
    }
  }

  // Gives this lane's share of log2 w - bias for each component, and leaves in `x` what is summed.
  template <bool kDistant>
  __device__ void score(Quad& x, float (&scores)[kSlots]) const {
    float q = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float y = x[i] - centre[i];
      q = fmaf(y * q_scale[i], y * q_scale[i], q);
      if (!kDistant) x[i] = y;
    }
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      scores[s] = q;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float t =
            kDistant ? (x[i] + shift[s][i]) * scale[s][i] : fmaf(x[i], scale[s][i], shift[s][i]);
        scores[s] = fmaf(-t, t, scores[s]);
      }
    }
  }
};

template <int kLanes, int kSlots>
__global__ void __launch_bounds__(kThreads, blocks_per_sm(kSlots))
    weigh_narrow(const __grid_constant__ Problem p, bool packed, double* partials) {
  using Sum = Fold<kLanes, kSlots>;
  constexpr int kTeams = kWarp / kLanes, kTileRows = kRows * kTeams;
  // Off a 128-byte line, each copy is split and reads its sectors from L2 twice.
  alignas(128) __shared__ Quad ring[kStages][kRows][kThreads];
  let_next_kernel_start();

  const Matrix& x = p.samples;
  const int col = threadIdx.x % kLanes * 4, dim = x.cols;
  const int64_t tile = (int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarp) * kTileRows;
  const int64_t first_row = tile + threadIdx.x % kWarp / kLanes;
  const int64_t sweep = int64_t{gridDim.x} * kWarps * kTileRows;

  const float* source = x.data + first_row * x.row_stride + col * x.col_stride;
  int64_t unfetched = col < dim ? x.rows - first_row : 0;
  const auto fetch = [&](int stage) {
    if (packed) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        start_copy<16>(ring[stage][r][threadIdx.x].v, source + r * kTeams * x.row_stride,
                       r * kTeams < unfetched);
      }
    } else {
#pragma unroll 1
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          start_copy<4>(&ring[stage][r][threadIdx.x][i],
                        source + r * kTeams * x.row_stride + i * x.col_stride,
                        r * kTeams < unfetched && col + i < dim);
        }
      }
    }
    commit_copies();
    source += sweep * x.row_stride;
    unfetched -= sweep;
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage);

  Densities<kLanes, kSlots> densities(p, col);
  Sums sums;
  const auto weigh_tiles = [&]<bool kDistant>(std::bool_constant<kDistant>) {
    if (!kDistant) densities.shift_to_centre();
    int stage = 0;
#pragma unroll(kSlots == 8 && !kDistant ? 2 : 1)
    for (int64_t left = x.rows - tile; left > 0; left -= sweep, stage = (stage + 1) % kStages) {
      fetch((stage + kStages - 1) % kStages);
      wait_for_copies<kStages - 1>();
      Quad values[kRows];
      float scores[kRows][kSlots];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        values[r] = ring[stage][Sum::row(r)][threadIdx.x];
        densities.template score<kDistant>(values[r], scores[r]);
      }
      Sum::add(scores);

      float top = kLowestTop;
#pragma unroll
      for (int r = 0; r < kRows; r += Sum::kRowSplit) {
        const bool inside = Sum::row(r) * kTeams + threadIdx.x % kWarp / kLanes < left;
#pragma unroll
        for (int s = 0; s < kSlots; s += Sum::kSlotSplit) {
          scores[r][s] = inside ? scores[r][s] + densities.bias[0][s] : -INFINITY;
          top = fmaxf(top, scores[r][s]);
        }
      }
      if (__any_sync(kAllLanes, top > sums.top)) sums.raise_top(across_lanes(top, Max{}));

      float weights[kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; r += Sum::kRowSplit) {
#pragma unroll
        for (int s = 0; s < kSlots; s += Sum::kSlotSplit) {
          weights[r] += fast_exp2(scores[r][s] - sums.top);
        }
      }
      Sum::spread(weights);
      sums.add(weights, values);
    }
  };
  if (__builtin_expect(densities.distant, 0)) {
    weigh_tiles(std::true_type{});
  } else {
    weigh_tiles(std::false_type{});
  }
  wait_for_copies<0>();
  write_partial<kLanes>(sums, densities.distant ? Quad{} : densities.centre, dim,
                        partials + int64_t{blockIdx.x} * (kFields + dim));
}

int slots_for(const Problem& p) { return p.mix_weights.size <= 4 ? 4 : 8; }

int64_t blocks_for(const Problem& p) {
  const int64_t needed = ceil_div(p.samples.rows, kThreads / lanes_for(p) * kRows);
  return clamp(needed, 1, sm_count() * blocks_per_sm(slots_for(p)));
}

void launch_narrow(const Problem& p, int64_t blocks, double* partials, Scratch&, Stream stream) {
  with_lanes(lanes_for(p), [&]<int kLanes>(std::integral_constant<int, kLanes>) {
    launch(slots_for(p) == 4 ? weigh_narrow<kLanes, 4> : weigh_narrow<kLanes, 8>,
           {blocks, kThreads, stream}, p, is_packed(p.samples), partials);
  });
}

const Pass kNarrow{blocks_for, launch_narrow};

}  // namespace

const Pass& pass_for(const Problem& p) {
  const Matrix& x = p.samples;
  if (x.cols == 0 || x.cols > 4 * kWarp || p.mix_weights.size > 8) return kGeneral;
  // This kernel is the quicker one if few of its lanes are idle, or if the table's launch would
  // show.
  const int lanes = lanes_for(p);
  return 2 * x.cols > 7 * lanes || x.rows * lanes < (1 << 20) ? kNarrow : kGeneral;
}

}  // namespace kg::importance
