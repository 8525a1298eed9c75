#include <cuda_runtime.h>
#include <cstdio>

__device__ __noinline__ float fetch(const float* x, int i) { return x[i]; }

__global__ void reads_on(const float* x, float* y) { y[threadIdx.x] = fetch(x, threadIdx.x + 2); }

__global__ void races(float* y) {
  __shared__ volatile float best[64];
  best[threadIdx.x] = threadIdx.x;
  y[threadIdx.x] = best[threadIdx.x ^ 32];
  best[threadIdx.x] = best[threadIdx.x ^ 1];
}

__global__ void diverges(float* y) {
  if (threadIdx.x < 17) __syncwarp(0xffff);
  y[threadIdx.x] = 1;
}

int main(int, char** words) {
  float *x, *y;
  cudaMalloc(&x, 256), cudaMalloc(&y, 256);
  const char tool = words[1][0];
  if (tool == 'm') reads_on<<<1, 64>>>(x, y);
  if (tool == 'i') reads_on<<<1, 2>>>(x, y);
  if (tool == 'r') races<<<1, 64>>>(y);
  if (tool == 's') diverges<<<1, 32>>>(y);
  cudaDeviceSynchronize();
}
