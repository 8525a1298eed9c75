// Applies the formula with one thread for each element. Memory bounds its speed.
//
// PyTorch's headers stay in binding.cpp, since nvcc is slow to read them.

#include <cuda_runtime.h>

#include <cstdint>

#include "formula.h"

constexpr int kThreads = 256;

__global__ void softsign_kernel(const float* x, float* y, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) y[i] = softsign(x[i]);
}

// Returns the error's text, or null.
const char* launch_softsign(const float* x, float* y, int64_t count, void* stream) {
  if (count == 0) return nullptr;  // a launch of no blocks is an error
  const auto blocks = static_cast<unsigned>((count + kThreads - 1) / kThreads);
  softsign_kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(x, y, count);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
