// With r[k] the component's share of q, t = (z - mu[k]) / std[k] and g the gradient of log q:
//
//   k != c:  grad_mu[k] = g r[k] t / std[k]               grad_log_var[k] = g r[k] (t^2 - 1) / 2
//   k == c:  grad_mu[c] = grad_z - the sum of the others  grad_log_var[c] =
//                                                           ((z - mu[c]) grad_mu[c] - g r[c]) / 2
//   grad_logits[k] = sum over rows of g (r[k] - pi[k])
//
// The chosen component's path through z cancels its own density term, so neither is computed.
// A thread takes four columns of a row through all components, the chosen one last. The first
// blocks of the grid add up the logits' gradient instead. Memory bounds it.

#include "../common/column_sum.cuh"
#include "mixture.cuh"

namespace kg::reparam {
namespace {

constexpr int kThreads = 128, kGroup = kComponentsInFlight;

__device__ float responsibility(const Backward& args, int64_t row, int k) {
  return args.responsibilities[row * args.mixture.mu.layers + k];
}

__device__ void sum_logit_gradient(const Backward& args) {
  const Mixture& m = args.mixture;
  const Team team(kThreads);
  const int components = m.logits.size, k = blockIdx.x % components;
  const float weight = fast_exp(LogWeights(m, team).of(m, k));
  double sum = 0;
#pragma unroll 4
  for (int64_t row = blockIdx.x / components * kThreads + team.lane; row < m.mu.rows;
       row += args.chunks * kThreads) {
    const float grad = args.grad_log_q.data[row * args.grad_log_q.stride];
    sum += grad * (responsibility(args, row, k) - weight);
  }
  sum = team.combine(sum, Add{});
  if (team.lane != 0) return;
  if (args.chunks == 1) {
    args.grad_logits[k] = static_cast<float>(sum);
  } else {
    args.partials[blockIdx.x] = sum;
  }
}

template <bool kPacked>
__global__ void __launch_bounds__(kThreads, 6)
    gradients(const __grid_constant__ Backward args, unsigned logit_blocks, int64_t quads) {
  let_next_kernel_start();
  if (blockIdx.x < logit_blocks) return sum_logit_gradient(args);
  const Mixture& m = args.mixture;
  const int64_t index = int64_t{blockIdx.x - logit_blocks} * kThreads + threadIdx.x;
  const int64_t row = index / quads, col = (index - row * quads) * 4, cols = m.mu.cols;
  if (row >= m.mu.rows) return;

  const int components = m.mu.layers;
  const int chosen = clamp(args.chosen[row], 0, components - 1);
  const float grad = args.grad_log_q.data[row * args.grad_log_q.stride];
  const Quad z = stream_quad<kPacked>(args.z + row * cols + col, 1, cols - col);
  const Matrix& grad_z = args.grad_z;
  // Read without assuming a layout: autograd hands over expanded tensors.
  Quad pull = load_quad<false>(grad_z.data + row * grad_z.row_stride + col * grad_z.col_stride,
                               grad_z.col_stride, cols - col);

  for (int first = 1; first <= components; first += kGroup) {
    Gaussian group[kGroup];
    float shares[kGroup];
#pragma unroll
    for (int g = 0; g < kGroup; ++g) {
      if (first + g > components) break;
      const int k = component_after(chosen, first + g, components);
      group[g] = load_gaussian<kPacked>(m, row, k, col);
      shares[g] = grad * responsibility(args, row, k);
    }
#pragma unroll
    for (int g = 0; g < kGroup; ++g) {
      if (first + g > components) break;
      const int k = component_after(chosen, first + g, components);
      Quad grad_mu, grad_log_var;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float offset = z[i] - group[g].mu[i], inverse_std = group[g].inverse_std(i);
        grad_mu[i] = k == chosen ? pull[i] : shares[g] * offset * inverse_std * inverse_std;
        grad_log_var[i] = 0.5f * fmaf(offset, grad_mu[i], -shares[g]);
        pull[i] -= grad_mu[i];
      }
      const int64_t at = (row * components + k) * cols + col;
      store_quad<kPacked>(args.grad_mu + at, grad_mu, cols - col);
      store_quad<kPacked>(args.grad_log_var + at, grad_log_var, cols - col);
    }
  }
}

}  // namespace

int64_t backward_chunks(int64_t rows) { return clamp(ceil_div(rows, 16 * kThreads), 1, 256); }

void backward(const Backward& args, Stream stream) {
  const Mixture& m = args.mixture;
  const int64_t quads = ceil_div(m.mu.cols, 4), logit_blocks = args.chunks * m.logits.size;
  const bool packed =
      is_packed(m.mu) && is_packed(m.log_var) && is_packed(Vector{args.z, m.mu.cols, 1});
  launch(packed ? gradients<true> : gradients<false>,
         {logit_blocks + ceil_div(m.mu.rows * quads, kThreads), kThreads, stream}, args,
         static_cast<unsigned>(logit_blocks), quads);
  if (args.chunks > 1) {
    launch_column_sum(args.partials, args.chunks, m.logits.size, args.grad_logits, stream);
  }
}

}  // namespace kg::reparam
