// Hopper's copy engine, which moves swizzled boxes of 16-bit matrices to shared memory.
#pragma once

#include <cuda.h>

#include "../common/cluster.cuh"
#include "../common/launch.cuh"
#include "wgmma.cuh"

namespace kg::matmul {

// The driver's function that makes a tensor map.
inline auto map_encoder() {
  static const auto encode = [] {
    void* function = nullptr;
    check_cuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                                cudaEnableDefault));
    if (!function) fail("this driver has no cuTensorMapEncodeTiled");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  return encode;
}

// `count` matrices of `runs` contiguous runs of `length` elements.
struct Layout {
  const void* data;
  int64_t length, runs, count, run_stride, batch_stride;
};

// For boxes of `box_runs` runs of 16, 32 or 64 elements. What lies outside the matrix reads as
// zero.
//
// A box may also hold several neighbouring `pieces` of those runs, one after the other, if the
// length divides by `box_length`. Its corner is then {0, run, piece, matrix}, and else {element,
// run, 0, matrix}.
inline CUtensorMap map_boxes(const Layout& m, int box_length, int box_runs, int pieces) {
  const cuuint64_t length = pieces > 1 ? box_length : m.length, run_bytes = 2 * m.run_stride;
  const cuuint64_t sizes[]{length, cuuint64_t(m.runs), m.length / length, cuuint64_t(m.count)};
  const cuuint64_t strides[]{run_bytes, cuuint64_t(2 * box_length),
                             m.count > 1 ? 2 * m.batch_stride : run_bytes};
  const cuuint32_t box[]{cuuint32_t(box_length), cuuint32_t(box_runs), cuuint32_t(pieces), 1};
  const cuuint32_t steps[]{1, 1, 1, 1};
  const CUtensorMapSwizzle swizzle = box_length == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : box_length == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                        : CU_TENSOR_MAP_SWIZZLE_32B;
  CUtensorMap map;
  const CUresult status =
      map_encoder()(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(m.data), sizes,
                    strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) fail("cuTensorMapEncodeTiled refused a matrix");
  return map;
}

// A new thread has no current context until it asks for one, and `map_boxes` needs it.
inline void bind_context() {
  int device;
  check_cuda(cudaGetDevice(&device));
  check_cuda(cudaSetDevice(device));
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads a box to this block, or to the same place in each block of the mask `blocks`.
__device__ inline void load_box(const CUtensorMap& map, int4 at, uint32_t to, Barrier full,
                                uint16_t blocks) {
  if (blocks) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(full.address), "h"(blocks)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(full.address)
        : "memory");
  }
}

// True in one lane of the warp. The compiler then keeps that lane's work in uniform registers.
__device__ inline bool elect_one() {
  int elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.b32 %0, 1, 0, p;\n}"
               : "=r"(elected));
  return elected;
}

}  // namespace kg::matmul
