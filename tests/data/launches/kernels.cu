// Kernels that are launched in each of the runtime's ways. `launch` returns the runtime's status.
#include <cuda_runtime.h>

template <int kWidth>
__global__ void tiled(int) {}
__global__ void configured(int) {}
__global__ void by_address(int) {}
__global__ void cooperative(int) {}
__global__ void refused(int) {}
__global__ void overloaded(int) {}
__global__ void overloaded(float) {}

extern "C" __attribute__((visibility("default"))) int launch(int which, int value) {
  const dim3 grid(1, 2, 3), block(4, 5, 6);
  const auto stream = reinterpret_cast<cudaStream_t>(8);
  const cudaLaunchConfig_t config{grid, block, 7, stream};
  void* args[] = {&value};
  switch (which) {
    case 0: tiled<32><<<grid, block, 7, stream>>>(value); break;
    case 1: return cudaLaunchKernelEx(&config, configured, value);
    case 2: return cudaLaunchKernel(by_address, grid, block, args, 7, stream);
    case 3: return cudaLaunchCooperativeKernel(cooperative, grid, block, args, 7, stream);
    case 4: overloaded<<<grid, block, 7, stream>>>(value); break;
    case 5: refused<<<grid, block, 7, stream>>>(-1); break;
    case 6: tiled<64><<<grid, block, 7, stream>>>(value); break;
  }
  return cudaGetLastError();
}
