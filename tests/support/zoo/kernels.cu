// relu(x * weight + bias), right and with one fault at a time.

#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

enum Fault { kNone, kNoBound, kWholeBlocks, kRace, kReadsOn, kAddsToOutput, kWildPointer };

__global__ void affine(const float* x, const float* weight, const float* bias, float* y, int size,
                       int dim, int fault) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size && fault != kNoBound) return;
  const float value = fmaxf(x[i] * weight[i % dim] + bias[i % dim], 0.0f);
  if (fault == kWildPointer) y += 1ll << 42;
  y[i] = fault == kAddsToOutput ? y[i] + value : value;
}

__global__ void affine_by_fours(const float4* x, const float* weight, const float* bias, float* y,
                                int size, int dim) {
  const int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (i >= size) return;
  float values[4];
  if (i + 4 <= size) {
    *reinterpret_cast<float4*>(values) = x[i / 4];
  } else {
    for (int j = 0; i + j < size; ++j) values[j] = reinterpret_cast<const float*>(x)[i + j];
  }
  for (int j = 0; j < 4 && i + j < size; ++j) {
    y[i + j] = fmaxf(values[j] * weight[(i + j) % dim] + bias[(i + j) % dim], 0.0f);
  }
}

// Two warps for each row. Neither fault changes the result.
__global__ void row_max(const float* x, float* y, int dim, int fault) {
  __shared__ volatile float best[64];
  float own = -INFINITY;
  for (int d = threadIdx.x; d < dim + (fault == kReadsOn); d += 64) {
    const float value = x[blockIdx.x * dim + d];
    if (d < dim || value == 0.123456f) own = fmaxf(own, value);
  }
  best[threadIdx.x] = own;
  if (fault == kRace && best[threadIdx.x ^ 32] == 0.123456f) y[blockIdx.x] = own;
  for (int step = 32; step; step /= 2) {
    __syncthreads();
    const float other = best[threadIdx.x ^ step];
    __syncthreads();
    best[threadIdx.x] = own = fmaxf(own, other);
  }
  if (threadIdx.x == 0) y[blockIdx.x] = own;
}

torch::Tensor run_affine(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, int fault,
                         bool by_fours, bool current_stream) {
  auto y = torch::empty({x.size(0), x.size(1)}, x.options());
  const int size = x.numel(), dim = x.size(1), threads = 96;
  const int blocks = (size + (fault == kWholeBlocks ? 0 : threads - 1)) / threads;
  const cudaStream_t stream = current_stream ? c10::cuda::getCurrentCUDAStream().stream() : nullptr;
  const float *w = weight.data_ptr<float>(), *b = bias.data_ptr<float>(), *in = x.data_ptr<float>();
  if (by_fours) {
    affine_by_fours<<<blocks, threads, 0, stream>>>(reinterpret_cast<const float4*>(in), w, b,
                                                    y.data_ptr<float>(), size, dim);
  } else {
    affine<<<blocks, threads, 0, stream>>>(in, w, b, y.data_ptr<float>(), size, dim, fault);
  }
  return y;
}

torch::Tensor run_row_max(torch::Tensor x, int fault) {
  x = x.contiguous();
  auto y = torch::empty({x.size(0)}, x.options());
  row_max<<<x.size(0), 64, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), x.size(1), fault);
  return y;
}
