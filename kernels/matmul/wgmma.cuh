// Hopper's warpgroup multiply: four warps add 64×16 times 16×kCols, both in shared memory, to sums
// in their registers.
#pragma once

#include "swizzle.cuh"

namespace kg::matmul {

// The lines in each panel of a tile that is contiguous across K. Where 64 do not divide its lines,
// the rows are shorter, and so is the pattern of their swizzle.
__host__ __device__ constexpr int panel_lines(int lines) {
  return lines % 64 == 0 ? 64 : lines % 32 == 0 ? 32 : 16;
}

// A descriptor counts in words of 16 bytes.
__device__ inline uint32_t word_of(uint32_t address) { return (address & 0x3ffff) / 16; }

// The descriptor of the `group`th 16 steps along K of a tile of kLines lines.
template <bool kAlongDepth, int kLines>
__device__ uint64_t describe_group(uint32_t tile, int group) {
  constexpr uint32_t kRowWords = (kAlongDepth ? kRowElements : panel_lines(kLines)) / 8;
  constexpr uint32_t kSwizzle = kRowWords == 8 ? 1 : kRowWords == 4 ? 2 : 3;
  constexpr uint32_t kPanelWords = 64 * kRowWords, kHigh = kSwizzle << 30 | 8 * kRowWords;
  const uint32_t low = tile + (kPanelWords << 16) + group * (kAlongDepth ? 2 : 16 * kRowWords);
  uint64_t descriptor;
  asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(low), "n"(kHigh));
  return descriptor;
}

// A multiply sees this thread's earlier writes to shared memory only after this fence.
__device__ inline void show_writes_to_multiplies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void begin_multiplies() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit_multiplies() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__device__ void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// These move registers between the warpgroups of a block. Each counts those of one thread.
template <int kRegisters>
__device__ void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Keeps the compiler from moving work on the sums across a wait or a start of products.
template <int N>
__device__ void pin(float (&sums)[N]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// clang-format off
#define KG_NAMES_4 "%0, %1, %2, %3"
#define KG_NAMES_8 KG_NAMES_4 ", %4, %5, %6, %7"
#define KG_NAMES_16 KG_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KG_NAMES_24 KG_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define KG_NAMES_32 KG_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define KG_NAMES_48 KG_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39" \
  ", %40, %41, %42, %43, %44, %45, %46, %47"
#define KG_NAMES_64 KG_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55" \
  ", %56, %57, %58, %59, %60, %61, %62, %63"
#define KG_NAMES_80 KG_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71" \
  ", %72, %73, %74, %75, %76, %77, %78, %79"
#define KG_NAMES_96 KG_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87" \
  ", %88, %89, %90, %91, %92, %93, %94, %95"
#define KG_NAMES_112 KG_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103" \
  ", %104, %105, %106, %107, %108, %109, %110, %111"
#define KG_NAMES_128 KG_NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"
#define KG_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define KG_SUMS_8(i) KG_SUMS_4(i), KG_SUMS_4(i + 4)
#define KG_SUMS_16(i) KG_SUMS_8(i), KG_SUMS_8(i + 8)
#define KG_SUMS_24(i) KG_SUMS_16(i), KG_SUMS_8(i + 16)
#define KG_SUMS_32(i) KG_SUMS_24(i), KG_SUMS_8(i + 24)
#define KG_SUMS_48(i) KG_SUMS_32(i), KG_SUMS_16(i + 32)
#define KG_SUMS_64(i) KG_SUMS_48(i), KG_SUMS_16(i + 48)
#define KG_SUMS_80(i) KG_SUMS_64(i), KG_SUMS_16(i + 64)
#define KG_SUMS_96(i) KG_SUMS_80(i), KG_SUMS_16(i + 80)
#define KG_SUMS_112(i) KG_SUMS_96(i), KG_SUMS_16(i + 96)
#define KG_SUMS_128(i) KG_SUMS_112(i), KG_SUMS_16(i + 112)
#define KG_WGMMA(type, cols, n, a_, b_, keep_, flip_a, flip_b)                                \
  asm volatile("{\n.reg .pred keep;\nsetp.ne.b32 keep, %" #keep_ ", 0;\n"                     \
               "wgmma.mma_async.sync.aligned.m64n" #cols "k16.f32." type "." type             \
               " {" KG_NAMES_##n "}, %" #a_ ", %" #b_ ", keep, 1, 1, %" #flip_a ", %" #flip_b \
               ";\n}"                                                                         \
               : KG_SUMS_##n(0)                                                               \
               : "l"(a), "l"(b), "r"(int{keep}), "n"(int{!kAlongA}), "n"(int{!kAlongB}))
#define KG_MULTIPLY(cols, n, ...)                                                     \
  template <typename T, bool kAlongA, bool kAlongB>                                   \
  __device__ void start_multiply(float (&sums)[n], uint64_t a, uint64_t b, bool keep) { \
    if constexpr (std::is_same_v<T, Half>) KG_WGMMA("f16", cols, n, __VA_ARGS__);     \
    else KG_WGMMA("bf16", cols, n, __VA_ARGS__);                                      \
  }
// clang-format on

// sums = a b + (keep ? sums : 0). The numbers after the second name the operands after the sums.
KG_MULTIPLY(8, 4, 4, 5, 6, 7, 8)
KG_MULTIPLY(16, 8, 8, 9, 10, 11, 12)
KG_MULTIPLY(32, 16, 16, 17, 18, 19, 20)
KG_MULTIPLY(64, 32, 32, 33, 34, 35, 36)
KG_MULTIPLY(96, 48, 48, 49, 50, 51, 52)
KG_MULTIPLY(128, 64, 64, 65, 66, 67, 68)
KG_MULTIPLY(160, 80, 80, 81, 82, 83, 84)
KG_MULTIPLY(192, 96, 96, 97, 98, 99, 100)
KG_MULTIPLY(224, 112, 112, 113, 114, 115, 116)
KG_MULTIPLY(256, 128, 128, 129, 130, 131, 132)

}  // namespace kg::matmul
