// What the two passes share on Hopper: boxes for TMA, a warpgroup's products, and their results.
//
// A tile lies in shared memory as panels of 64 columns, one after the other, in matmul's swizzle.
// A warpgroup's result has 64 rows. A thread holds two of them, 8 apart, and of every 8 columns
// two: its value 4 j + 2 r + e is in row r and column 8 j + 2 (lane % 4) + e.
#pragma once

#include "../matmul/tma.cuh"
#include "weights.cuh"

namespace kg::attention {

using matmul::begin_multiplies, matmul::commit_multiplies, matmul::wait_for_multiplies;
using matmul::elect_one, matmul::kRowBytes, matmul::kRowElements, matmul::pin;

constexpr int kGroupRows = 64, kGroupWarps = 4, kGroupThreads = kGroupWarps * kWarp;
constexpr int kTileRows = 2 * kGroupRows, kBlockThreads = 3 * kGroupThreads;

inline int padded_dim(const Problem& p) {
  return power_of_two(max(max(p.q.dim, p.v.dim), 64), 256);
}

// Calls `f` with a value of the dtype, and the padded head size.
template <typename F>
void with_instance(const Problem& p, F f) {
  const auto with_dim = [&](auto element) {
    if (padded_dim(p) == 64) return f(element, std::integral_constant<int, 64>{});
    if (padded_dim(p) == 128) return f(element, std::integral_constant<int, 128>{});
    f(element, std::integral_constant<int, 256>{});
  };
  p.dtype == Dtype::kFloat16 ? with_dim(Half{}) : with_dim(Bfloat16{});
}

// For boxes of one panel of `heads` × `tokens` rows. What lies outside the tensor reads as zero.
inline CUtensorMap map_rows(const Heads& x, int heads, int tokens) {
  const auto bytes = [&](int size, int64_t stride) -> cuuint64_t {
    return 2 * (size > 1 ? stride : x.dim);
  };
  const cuuint64_t sizes[]{cuuint64_t(x.dim), cuuint64_t(x.heads), cuuint64_t(x.tokens),
                           cuuint64_t(x.batches)};
  const cuuint64_t strides[]{bytes(x.heads, x.head_stride), bytes(x.tokens, x.token_stride),
                             bytes(x.batches, x.batch_stride)};
  const cuuint32_t box[]{kRowElements, cuuint32_t(heads), cuuint32_t(tokens), 1};
  const cuuint32_t steps[]{1, 1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      matmul::map_encoder()(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, x.data, sizes, strides, box,
                            steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) fail("cuTensorMapEncodeTiled refused a tensor");
  return map;
}

// Loads a box into each panel of a tile of kRows rows, from `to` on.
template <int kDim, int kRows>
__device__ void load_rows(const CUtensorMap& map, int batch, int head, int token, uint32_t to,
                          Barrier full) {
#pragma unroll
  for (int col = 0; col < kDim; col += kRowElements, to += kRows * kRowBytes) {
    matmul::load_box(map, {col, head, token, batch}, to, full, 0);
  }
}

// Tells the compiler that all lanes have this value, so that it can use uniform registers.
__device__ inline int same_in_warp(int value) { return __shfl_sync(kAllLanes, value, 0); }

// Each lane that touched a stage arrives for itself. One arrival after `__syncwarp` would be as
// safe, but compute-sanitizer's racecheck reports it.
__device__ inline void arrive(Barrier barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier.address) : "memory");
}

// The arrival of a whole warp, one of whose lanes then starts to load so many bytes.
__device__ inline void expect_load(Barrier full, int bytes) {
  full.arrive_expecting(threadIdx.x % kWarp ? 0 : bytes);
  __syncwarp();
}

// A weight of zero does not hide NaN. So a tile that reaches into another sequence, or into the
// unused part of a cache, is loaded with `arrived` as its barrier, and those rows are cleared.
struct RowClearing {
  Barrier arrived;
  int parity = 0;

  // Keeps the rows [first, end) of kBytes of panels, and then arrives at `full`. For a whole warp.
  template <int kRows, int kBytes>
  __device__ __forceinline__ void keep(void* panels, int first, int end, Barrier full) {
    arrived.wait(parity), parity ^= 1;
#pragma unroll 4
    for (int word = threadIdx.x % kWarp; word < kBytes / 16; word += kWarp) {
      const int row = word / (kRowBytes / 16) % kRows;
      if (row < first || row >= end) static_cast<uint4*>(panels)[word] = {};
    }
    matmul::show_writes_to_multiplies();
    arrive(full);
  }
};

// The barriers of a ring of stages in shared memory. They count threads.
template <int kStages>
struct RingBarriers {
  uint64_t full[kStages], empty[kStages];

  __device__ void init(int readers, int writers = kWarp) {
    for (int i = 0; i < kStages; ++i) {
      Barrier{shared_address(full + i)}.init(writers);
      Barrier{shared_address(empty + i)}.init(readers);
    }
  }
};

// A warp's place in such a ring.
template <int kStages>
struct Ring {
  uint32_t barriers, count = 0;

  __device__ explicit Ring(RingBarriers<kStages>& all) : barriers(shared_address(&all)) {}

  __device__ int stage() const { return count % kStages; }
  __device__ Barrier full() const { return {barriers + 8 * stage()}; }
  __device__ Barrier empty() const { return {barriers + 8 * (kStages + stage())}; }
  __device__ void wait_until_full() const { full().wait(count / kStages % 2); }
  __device__ void wait_until_empty() const { empty().wait(count / kStages % 2 ^ 1); }
  __device__ void release() { arrive(empty()), ++count; }

  // For a stage that only wgmma reads. Its barrier counts warps.
  __device__ void release_as_warp() {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) arrive(empty());
    ++count;
  }
};

// The first warpgroup only loads, and gives most of its registers to the others.
template <int kLoaderRegisters>
struct Registers {
  __device__ static void give() { matmul::lower_registers_to<kLoaderRegisters>(); }
  __device__ static void take() { matmul::raise_registers_to<(504 - kLoaderRegisters) / 2>(); }
};

// `word` counts 16 bytes. Panels of kRows rows, in groups of 8 rows with the 128-byte swizzle.
template <int kRows>
__device__ uint64_t describe(uint32_t word) {
  constexpr uint32_t kPanelWords = kRows * kRowBytes / 16, kHigh = 1 << 30 | 8 * kRowBytes / 16;
  uint64_t descriptor;
  asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(word + (kPanelWords << 16)), "n"(kHigh));
  return descriptor;
}

// Starts scores = a bᵀ, for 64 rows of a tile of 128, and a tile of 2 N rows.
template <typename T, int kDim, int N>
__device__ __forceinline__ void start_scores(float (&scores)[N], uint32_t a, uint32_t b) {
  a = matmul::word_of(a), b = matmul::word_of(b);
#pragma unroll
  for (int step = 0; step < kDim / 16; ++step) {
    const int panel = step / 4 * kRowBytes / 16, word = step % 4 * 2;
    matmul::start_multiply<T, true, true>(scores, describe<kTileRows>(a + panel * kTileRows + word),
                                          describe<2 * N>(b + panel * 2 * N + word), step > 0);
  }
}

// clang-format off
#define KG_FROM_REGISTERS(type, cols, n, operands)                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #cols "k16.f32." type "." type         \
               " {" KG_NAMES_##n "}, " operands ", 1, 1, 1, 1;"                           \
               : KG_SUMS_##n(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define KG_ADD_PRODUCT(cols, n, operands)                                                 \
  template <typename T>                                                                   \
  __device__ void add_product(float (&sums)[n], const uint32_t* a, uint64_t b) {          \
    if constexpr (std::is_same_v<T, Half>) KG_FROM_REGISTERS("f16", cols, n, operands);   \
    else KG_FROM_REGISTERS("bf16", cols, n, operands);                                    \
  }
// clang-format on

// sums += a b, with 64×16 of `a` in registers, and `b` contiguous along its columns.
KG_ADD_PRODUCT(64, 32, "{%32, %33, %34, %35}, %36")
KG_ADD_PRODUCT(128, 64, "{%64, %65, %66, %67}, %68")
KG_ADD_PRODUCT(256, 128, "{%128, %129, %130, %131}, %132")

// Starts sums += weights b, for a tile of 4 N rows, which are added in order.
template <typename T, int kSums, int N>
__device__ __forceinline__ void start_sums(float (&sums)[kSums], const uint32_t (&weights)[N],
                                           uint32_t b) {
  b = matmul::word_of(b);
#pragma unroll
  for (int step = 0; step < N / 4; ++step) {
    add_product<T>(sums, weights + 4 * step, describe<4 * N>(b + step * kRowBytes));
  }
}

// A result, rounded, is laid out as the first operand of the next product.
template <typename T, int N>
__device__ __forceinline__ void round_all(uint32_t (&pairs)[N], const float (&values)[2 * N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pairs[i] = round_pair<T>(values[2 * i], values[2 * i + 1]);
#pragma unroll
  for (uint32_t& pair : pairs) asm volatile("" : "+r"(pair)::"memory");
}

// The first of this thread's two rows, in a tile of the two multiplying warpgroups.
__device__ inline int own_row() {
  return (threadIdx.x / kWarp - kGroupWarps) * 16 + threadIdx.x % kWarp / 4;
}

__device__ inline int own_col() { return threadIdx.x % 4 * 2; }

// Where this thread's `i`th value of row `r` is among its values, and its column from `own_col`.
__host__ __device__ constexpr int place(int r, int i) { return i / 2 * 4 + 2 * r + i % 2; }
__host__ __device__ constexpr int column(int i) { return i / 2 * 8 + i % 2; }

template <int N>
__device__ __forceinline__ void clear(float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = 0;
}

// Keys whose scores need no masking.
struct Unmasked {
  int first, end;

  __device__ explicit Unmasked(Span span)
      : first(span.first), end(span.is_uneven() ? first : span.end()) {}

  __device__ static Unmasked in_warp(Span a, Span b) {
    Unmasked all(a), other(b);
    all.first = __reduce_max_sync(kAllLanes, max(all.first, other.first));
    all.end = __reduce_min_sync(kAllLanes, min(all.end, other.end));
    return all;
  }

  __device__ bool covers(int key, int count) const { return first <= key && key + count <= end; }
};

// Keeps the compiler from working out the address again for each element.
template <typename E>
__device__ void pin_address(const E*& address) {
  asm volatile("" : "+l"(address));
}

// Masks the scores of the keys from `first_key` on. `locate` tells which query a tile's row is.
template <typename T, int N, typename F>
__device__ __forceinline__ void mask_scores(const Problem& p, float (&scores)[N],
                                            const Span (&spans)[2], int first_key, F locate) {
  const auto bits_before = [&](int key) {
    const int cols = min(max(key - first_key, 0), 2 * N);
    return __funnelshift_lc(~0u, 0, cols / 8 * 2 + min(max(cols % 8 - own_col(), 0), 2));
  };
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    uint32_t seen = bits_before(spans[r].end()) & ~bits_before(spans[r].first);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      if (!(seen >> i & 1)) scores[place(r, i)] = -INFINITY;
    }
    if (!spans[r].is_uneven()) continue;
    asm volatile("" : "+r"(seen));  // or its bits would be kept one by one, for all rows
    const auto [sequence, head, query] = locate(own_row() + 8 * r);
    const auto apply = [&]<typename E>(const E* row) {
      row += first_key + own_col();
      pin_address(row);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        const E value = seen >> i & 1 ? __ldg(row + column(i)) : E{};
        scores[place(r, i)] = with_mask(p, scores[place(r, i)], value);
      }
    };
    p.mask.additive ? apply(mask_row<T>(p.mask, sequence, head, query))
                    : apply(mask_row<uint8_t>(p.mask, sequence, head, query));
  }
  __syncwarp();
}

// Writes `finish` of each value of row `r`, up to column `dim`. All lanes must call it together:
// two lanes swap pairs, so that a row's four lanes write 32 bytes at a time.
template <typename T, int N, typename F>
__device__ __forceinline__ void store_row(const float (&sums)[N], int r, char* row, int dim,
                                          F finish) {
  const bool odd = threadIdx.x % 2;
  const int first = odd ? own_col() + 6 : own_col();
#pragma unroll
  for (int i = 0; i < N / 2; i += 4) {
    const uint32_t a = round_pair<T>(finish(sums[place(r, i)]), finish(sums[place(r, i + 1)]));
    const uint32_t b = round_pair<T>(finish(sums[place(r, i + 2)]), finish(sums[place(r, i + 3)]));
    const uint32_t other = __shfl_xor_sync(kAllLanes, odd ? a : b, 1);
    const int col = first + column(i);
    if (col < dim) *reinterpret_cast<uint2*>(row + 2 * col) = {odd ? other : a, odd ? b : other};
  }
}

}  // namespace kg::attention
