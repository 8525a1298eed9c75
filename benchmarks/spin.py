"""A kernel that busy-waits for a given time on the GPU's clock. For 0 it returns at once."""

from collections.abc import Callable

from kernelgate.build import inline

_SOURCE = r"""
#include <c10/cuda/CUDAStream.h>

__device__ long long now_ns() {
  long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin_kernel(long long duration_ns) {
  if (duration_ns == 0) return;
  const long long end = now_ns() + duration_ns;
  while (now_ns() < end) {}
}

void spin(int64_t duration_ns) {
  spin_kernel<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(duration_ns);
}
"""


def load_spin() -> Callable[[int], None]:
    """Builds the kernel, and returns a function that launches it for a time in nanoseconds."""
    spin: Callable[[int], None] = inline.load_inline(
        "spin", "void spin(int64_t);", _SOURCE, ["spin"]
    ).spin
    return spin
