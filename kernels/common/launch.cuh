// Checked kernel launches, and the facts about the current GPU that size a grid.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "views.h"

namespace kg {

// What this build is for, which is known to the host's code too. Turing's tensor cores have no
// bfloat16, and do not count.
#define KG_HOPPER (__CUDA_ARCH_LIST__ == 900)
#define KG_TENSOR_CORES (__CUDA_ARCH_LIST__ >= 800)

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

__host__ __device__ constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The smallest power of two that reaches `wanted`, or else `most`.
constexpr int power_of_two(int64_t wanted, int most) {
  int power = 1;
  while (power < wanted && power < most) power *= 2;
  return power;
}

__host__ __device__ constexpr int64_t clamp(int64_t x, int64_t low, int64_t high) {
  return x < low ? low : x > high ? high : x;
}

inline void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) fail(cudaGetErrorString(status));
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check_cuda(cudaGetDevice(&device));
  check_cuda(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

inline int sm_count() { return device_attribute(cudaDevAttrMultiProcessorCount); }

inline int most_shared_bytes() { return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

struct Grid {
  int64_t blocks;
  int threads;
  Stream stream;
  // Lets the kernel be scheduled while the one before it still runs, which hides its launch.
  // It must call `wait_for_previous_kernel` before it touches memory.
  bool early = false;
  int shared_bytes = 0;
  int cluster = 1;
};

// Allows `kernel` what the grid asks for. The result points into `attributes`.
template <typename... Params>
cudaLaunchConfig_t configure(void (*kernel)(Params...), const Grid& grid,
                             cudaLaunchAttribute (&attributes)[2]) {
  if (grid.blocks > INT32_MAX) fail("the input needs too large a grid");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.stream = static_cast<cudaStream_t>(grid.stream);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.attrs = attributes;
  if (grid.early && __CUDA_ARCH_LIST__ >= 900) {
    cudaLaunchAttribute& early = attributes[config.numAttrs++];
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  if (grid.cluster > 8) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  }
  if (grid.shared_bytes > 48 * 1024) {
    // Always the same limit, so that one thread cannot lower it under another's launch.
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    most_shared_bytes()));
  }
  return config;
}

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), const Grid& grid, const Args&... args) {
  if (grid.blocks == 0) return;
  cudaLaunchAttribute attributes[2]{};
  const cudaLaunchConfig_t config = configure(kernel, grid, attributes);
  check_cuda(cudaLaunchKernelEx(&config, kernel, args...));
}

// A part of a GPU, such as a MIG slice or a green context, may have no room for a large cluster.
template <typename... Params>
bool cluster_fits(void (*kernel)(Params...), const Grid& grid) {
  if (grid.cluster == 1) return true;
  cudaLaunchAttribute attributes[2]{};
  const cudaLaunchConfig_t config = configure(kernel, grid, attributes);
  int clusters = 0;
  if (cudaOccupancyMaxActiveClusters(&clusters, kernel, &config) != cudaSuccess) cudaGetLastError();
  return clusters > 0;
}

__device__ inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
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
