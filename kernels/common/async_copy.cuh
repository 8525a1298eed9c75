// Copies from global to shared memory that hold no registers while they are in flight.
#pragma once

#include "launch.cuh"
#include "quad.cuh"

namespace kg {

// Copies kBytes (4 or 16) if `wanted`, and otherwise writes zeros without reading.
template <int kBytes>
__device__ void start_copy(float* shared, const float* global, bool wanted) {
#if __CUDA_ARCH__ >= 800
  const unsigned to = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  const int bytes = wanted ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(global), "r"(bytes)
                 : "memory");
  }
#else
  for (int i = 0; i < kBytes / 4; ++i) shared[i] = wanted ? global[i] : 0.0f;
#endif
}

#if KG_TENSOR_CORES
// Copies the first `bytes` of a 16-byte word, and writes zeros after them.
__device__ inline void start_word(uint32_t shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(bytes)
               : "memory");
}
#endif

// Closes a group of this thread's copies.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until no more than the newest kPending of this thread's groups are in flight.
template <int kPending>
__device__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace kg
