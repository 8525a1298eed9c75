// Stands in for the CUDA runtime. A launch succeeds if its arguments are those of kernels.cu, and
// the kernel's own is not negative.
#include <cuda_runtime_api.h>

static cudaLaunchConfig_t pushed;
static cudaError_t last;

static cudaError_t launched(dim3 grid, dim3 block, void** args, size_t shared, void* stream) {
  const bool right = grid.x == 1 && grid.y == 2 && grid.z == 3 && block.x == 4 && block.y == 5 &&
                     block.z == 6 && shared == 7 && stream == reinterpret_cast<void*>(8);
  return last = right && *static_cast<int*>(args[0]) >= 0 ? cudaSuccess : cudaErrorInvalidValue;
}

#define LAUNCH(name)                                                                             \
  cudaError_t name(const void*, dim3 grid, dim3 block, void** args, size_t n, cudaStream_t on) { \
    return launched(grid, block, args, n, on);                                                   \
  }

extern "C" {

void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction() {}
char __cudaInitModule(void**) { return 1; }
cudaError_t cudaGetLastError() { return last; }

cudaError_t __cudaGetKernel(const char** handle, const char* function) {
  *handle = function + 1;
  return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* n, cudaStream_t* stream) {
  *grid = pushed.gridDim, *block = pushed.blockDim;
  *n = pushed.dynamicSmemBytes, *stream = pushed.stream;
  return cudaSuccess;
}

LAUNCH(__cudaLaunchKernel)
LAUNCH(cudaLaunchKernel)
LAUNCH(cudaLaunchCooperativeKernel)

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void*, void** args) {
  return launched(how->gridDim, how->blockDim, args, how->dynamicSmemBytes, how->stream);
}

}  // extern "C"
