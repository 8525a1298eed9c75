// The warp's multiply of sm_80 and later: it adds 16×16 times 16×8, both in registers, to its sums.
#pragma once

#include "../common/team.cuh"
#include "swizzle.cuh"

namespace kg::matmul {

// 16 lines by 16 steps along K of one operand, as four 8×8 blocks.
struct Fragment {
  uint32_t pairs[4];

  // Each lane gives the address of one row of a block.
  __device__ void read(uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(row)
                 : "memory");
  }

  // Reads the `group`th 16 steps of the tile at `tile`, from `line` on. The multiply wants the
  // blocks of A with their lines changing first, and those of B with their steps.
  template <bool kAlongDepth, bool kOfB>
  __device__ void read(uint32_t tile, uint32_t line, int group) {
    const uint32_t lane = threadIdx.x % kWarp, first = lane / 8 % 2 * 8, second = lane / 16 * 8;
    const uint32_t k = 16 * group + (kOfB ? first : second);
    line += kOfB ? second : first;
    if constexpr (kAlongDepth) {
      read(tile + line * kRowBytes + swizzled(lane % 8, k / 8));
    } else {
      tile += line / kRowElements * kPanelBytes + k * kRowBytes;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                   : "r"(tile + swizzled(lane % 8, line % kRowElements / 8))
                   : "memory");
    }
  }
};

#define KG_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b[0]), "r"(b[1]))

// `b` is the first or the second half of a fragment of B.
template <typename T>
__device__ void add_product(float* sums, const Fragment& a, const uint32_t* b) {
  if constexpr (std::is_same_v<T, Half>) {
    KG_MMA("f16");
  } else {
    KG_MMA("bf16");
  }
}

}  // namespace kg::matmul
