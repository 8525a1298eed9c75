// The same draws and densities as forward.cu, for contiguous rows that are short or not whole
// words.
//
// A block copies a run of rows to shared memory, and draws their random numbers while it waits.
// Then it shares out each step in the way that suits it: the values of z, the components' scores,
// and the rows' densities. Instructions bound it about as much as memory does.

#include "../common/divisor.cuh"
#include "../common/runs.cuh"
#include "../common/tree.cuh"
#include "mixture.cuh"
#include "own_columns.cuh"
#include "random.cuh"

namespace kg::reparam {
namespace {

constexpr int kThreads = 128, kTileBytes = 32000, kMostRowBytes = 40 << 10;
constexpr int kColsPerLane = 12, kMostColsInThread = 8;

struct Plan {
  int rows;   // of a full tile
  int lanes;  // that share a component of a row, or zero if one thread takes the whole row
  Divisor components, cols, quads;
  int run_bytes;
};

class Tile {
 public:
  __device__ Tile(const Forward& args, const Plan& plan)
      : args_(args),
        plan_(plan),
        components_(plan.components.value),
        cols_(plan.cols.value),
        first_row_(int64_t{blockIdx.x} * plan.rows),
        rows_(min(args.mixture.mu.rows - first_row_, int64_t{plan.rows})) {
    uint8_t* shared = dynamic_shared();
    const int size = components_ * cols_;
    mu_ = start_run(shared, args.mixture.mu.data + first_row_ * size, rows_ * size);
    log_var_ = start_run(shared + plan.run_bytes, args.mixture.log_var.data + first_row_ * size,
                         rows_ * size);
    noise_ = reinterpret_cast<Quad*>(shared + 2 * plan.run_bytes);
    scores_ = reinterpret_cast<float*>(noise_ + plan.rows * plan.quads.value);
    chosen_ = reinterpret_cast<int*>(scores(plan.rows));
  }

  __device__ void draw_normals(uint64_t seed) const {
    for_each_in_rows(plan_.quads, [&](int index, int row, int quad) {
      noise_[index] = RowNoise(seed, first_row_ + row).normals(4 * quad);
    });
  }

  // `ends[k]` counts the tickets of the components up to k.
  __device__ void choose_components(uint64_t seed, const uint64_t* ends) const {
#pragma unroll 1
    for (int row = threadIdx.x; row < rows_; row += blockDim.x) {
      int low = 0, high = components_ - 1;
      const uint64_t ticket = high ? RowNoise(seed, first_row_ + row).below(ends[high]) : 0;
      while (low < high) {
        const int middle = (low + high) / 2;
        ends[middle] <= ticket ? low = middle + 1 : high = middle;
      }
      chosen_[row] = low;
    }
  }

  // Leaves z in place of the chosen component's mu, and its terms in place of its log_var.
  __device__ void write_z() const {
    float* out = args_.z + first_row_ * cols_;
    for_each_in_rows(plan_.cols, [&](int index, int row, int col) {
      const int at = (row * components_ + chosen_[row]) * cols_ + col;
      const float mu = mu_[at], log_var = log_var_[at];
      const float noise = reinterpret_cast<const float*>(noise_ + row * plan_.quads.value)[col];
      const float z = fmaf(std_of(log_var), noise, mu);
      out[index] = mu_[at] = z;
      log_var_[at] = term(z, mu, log_var);
    });
  }

  // As in forward.cu, the other components' scores are relative to the chosen one's.
  __device__ void score_components() const {
    const OwnColumns own(plan_.lanes, cols_);
    const int shift = __ffs(plan_.lanes) - 1, pairs = rows_ * components_;
#pragma unroll 1
    for (int first = 0; first < pairs; first += blockDim.x >> shift) {
      const int wanted = first + (threadIdx.x >> shift), pair = min(wanted, pairs - 1);
      const int row = plan_.components.into(pair), k = pair - row * components_;
      const int at = pair * cols_, chosen_at = (row * components_ + chosen_[row]) * cols_;
      float relative = 0, of_chosen = 0;
      const auto read = [&](int col) {
        return Quad{mu_[chosen_at + col], log_var_[chosen_at + col], mu_[at + col],
                    log_var_[at + col]};
      };
      own.for_each(read, [&](const Quad& values) {
        const auto [z, chosen_term, mu, log_var] = values.v;
        relative += term(z, mu, log_var) - chosen_term;
        of_chosen += chosen_term + kLogTwoPi;
      });
      const float score = tree_of_lanes(at == chosen_at ? of_chosen : relative, Add{}, plan_.lanes);
      if (pair == wanted && own.lane == 0) scores(row)[k] = score;
    }
  }

  // From the scores that `score_components` left.
  __device__ void write_densities(const float* log_weights) const {
    for_each_row([&](int row, int chosen) {
      const float* own = scores(row);
      write_density(row, chosen, own[chosen], log_weights, [&](int k) { return own[k]; });
    });
  }

  // For at most kCols columns, where one thread scores all of a row's components.
  template <int kCols>
  __device__ void score_and_write_densities(const float* log_weights) const {
    for_each_row([&](int row, int chosen) {
      const float *mu = mu_ + row * components_ * cols_,
                  *log_var = log_var_ + row * components_ * cols_;
      float z[kCols], terms[kCols], of_chosen = 0;
#pragma unroll
      for (int col = 0; col < kCols; ++col) {
        if (col > kCols / 2 && col >= cols_) break;
        z[col] = mu[chosen * cols_ + col], terms[col] = log_var[chosen * cols_ + col];
        of_chosen += terms[col] + kLogTwoPi;
      }
      write_density(row, chosen, of_chosen, log_weights, [&](int k) {
        float relative = 0;
#pragma unroll
        for (int col = 0; col < kCols; ++col) {
          if (col > kCols / 2 && col >= cols_) break;
          relative += term(z[col], mu[k * cols_ + col], log_var[k * cols_ + col]) - terms[col];
        }
        return relative;
      });
    });
  }

  __device__ void write_responsibilities() const {
    for_each_in_rows(plan_.components, [&](int index, int row, int k) {
      args_.responsibilities[first_row_ * components_ + index] = scores(row)[k];
    });
  }

 private:
  __device__ static float term(float z, float mu, float log_var) {
    const float t = (z - mu) * std_of(-log_var);
    return fmaf(t, t, log_var);
  }

  // `relative(k)` gives the score of a component that was not chosen.
  template <typename F>
  __device__ void write_density(int row, int chosen, float chosen_score, const float* log_weights,
                                F relative) const {
    float* own = scores(row);
    LogSumExp relative_log_q;
    relative_log_q.add(own[chosen] = log_weights[chosen]);
#pragma unroll 2
    for (int step = 1; step < components_; ++step) {
      const int k = component_after(chosen, step, components_);
      const float log_joint = fmaf(-0.5f, relative(k), log_weights[k]);
      relative_log_q.add(log_joint);
      if (args_.chosen) own[k] = log_joint;
    }
    const float total = relative_log_q.value();
    args_.log_q[first_row_ + row] = fmaf(-0.5f, chosen_score, total);
    if (!args_.chosen) return;
    args_.chosen[first_row_ + row] = chosen;
#pragma unroll 1
    for (int k = 0; k < components_; ++k) own[k] = fast_exp(own[k] - total);
  }

  template <typename F>
  __device__ void for_each_row(F f) const {
#pragma unroll 1
    for (int row = threadIdx.x; row < rows_; row += blockDim.x) f(row, chosen_[row]);
  }

  // An odd pitch puts neighbouring rows in different banks.
  __device__ float* scores(int row) const { return scores_ + row * (components_ | 1); }

  template <typename F>
  __device__ void for_each_in_rows(const Divisor& width, F f) const {
#pragma unroll 1
    for (int index = threadIdx.x; index < rows_ * int(width.value); index += blockDim.x) {
      const int row = width.into(index);
      f(index, row, index - row * width.value);
    }
  }

  const Forward& args_;
  const Plan& plan_;
  int components_, cols_;
  int64_t first_row_;
  int rows_;
  float *mu_, *log_var_, *scores_;
  Quad* noise_;
  int* chosen_;
};

__global__ void __launch_bounds__(kThreads, 8)
    sample_tiles(const __grid_constant__ Forward args, const __grid_constant__ Plan plan) {
  __shared__ float log_weights[kThreads];
  __shared__ uint64_t tickets[kThreads], ends[kThreads];
  const Mixture& m = args.mixture;
  const int k = threadIdx.x, components = plan.components.value;
  const uint64_t seed = *args.seed;
  const Tile tile(args, plan);
  if (k / kWarp * kWarp < components) {
    const LogWeights weights(m, Team(kWarp));
    if (k < components) log_weights[k] = weights.of(m, k), tickets[k] = weights.tickets(m, k);
  }
  __syncthreads();
  if (k < components) {
    uint64_t end = 0;
    for (int other = 0; other <= k; ++other) end += tickets[other];
    ends[k] = end;
  }
  tile.draw_normals(seed);
  __syncthreads();
  tile.choose_components(seed, ends);
  finish_runs();
  tile.write_z();
  __syncthreads();
  if (plan.lanes == 0) {
    const int cols = plan.cols.value;
    cols == 1   ? tile.score_and_write_densities<1>(log_weights)
    : cols == 2 ? tile.score_and_write_densities<2>(log_weights)
    : cols <= 4 ? tile.score_and_write_densities<4>(log_weights)
                : tile.score_and_write_densities<kMostColsInThread>(log_weights);
  } else {
    tile.score_components();
    __syncthreads();
    tile.write_densities(log_weights);
  }
  if (!args.chosen) return;
  __syncthreads();
  tile.write_responsibilities();
}

bool is_contiguous(const Cube& c) {
  return (c.cols == 1 || c.col_stride == 1) && (c.layers == 1 || c.layer_stride == c.cols) &&
         c.row_stride == c.layers * c.cols;
}

// A row's noise, scores and chosen component.
int64_t other_bytes(const Cube& mu) {
  return sizeof(float) * (round_up(mu.cols, 4) + (mu.layers | 1) + 1);
}

int64_t row_bytes(const Cube& mu) {
  return 2 * sizeof(float) * mu.layers * mu.cols + other_bytes(mu);
}

}  // namespace

bool fits_tiles(const Mixture& m) {
  return m.mu.cols > 0 && m.mu.layers <= kThreads && row_bytes(m.mu) <= kMostRowBytes &&
         is_contiguous(m.mu) && is_contiguous(m.log_var);
}

void forward_in_tiles(const Forward& args, Stream stream) {
  const Cube& mu = args.mixture.mu;
  int rows = max(min(kTileBytes / row_bytes(mu), mu.rows / (4 * sm_count())), int64_t{1});
  const bool whole_rows = mu.cols <= kMostColsInThread && (rows >= kWarp || mu.layers <= 4);
  if (rows > kWarp && whole_rows) rows -= rows % kWarp;
  const Plan plan{rows,
                  whole_rows ? 0 : power_of_two(ceil_div(mu.cols, kColsPerLane), kWarp),
                  Divisor(mu.layers),
                  Divisor(mu.cols),
                  Divisor(ceil_div(mu.cols, 4)),
                  room_for_run(rows * mu.layers * mu.cols * sizeof(float))};
  Grid grid{ceil_div(mu.rows, rows), kThreads, stream};
  grid.shared_bytes = 2 * plan.run_bytes + rows * other_bytes(mu);
  launch(sample_tiles, grid, args, plan);
}

}  // namespace kg::reparam
