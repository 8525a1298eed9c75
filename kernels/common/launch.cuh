// Checked kernel launches, and the facts about the current GPU that size a grid.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>

#include "views.h"

namespace kg {

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

__host__ __device__ constexpr int64_t clamp(int64_t x, int64_t low, int64_t high) {
  return x < low ? low : x > high ? high : x;
}

inline void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check_cuda(cudaGetDevice(&device));
  check_cuda(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

inline int sm_count() { return device_attribute(cudaDevAttrMultiProcessorCount); }

struct Grid {
  int64_t blocks;
  int threads;
  Stream stream;
  // Lets the kernel be scheduled while the one before it still runs, which hides its launch.
  // It must call `wait_for_previous_kernel` before it touches memory.
  bool early = false;
};

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), const Grid& grid, const Args&... args) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::runtime_error("the input needs too large a grid");
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.stream = static_cast<cudaStream_t>(grid.stream);
  config.attrs = &early;
  config.numAttrs = grid.early && device_attribute(cudaDevAttrComputeCapabilityMajor) >= 9;
  check_cuda(cudaLaunchKernelEx(&config, kernel, args...));
}

__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

}  // namespace kg
