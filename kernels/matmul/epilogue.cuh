// Writes 16 rows of sums, which a warp holds as the tensor cores leave them: in each eight columns,
// lane l has two neighbours from column l % 4 × 2 on, in row l / 4 and in the row eight below it.
#pragma once

#include "../common/cluster.cuh"
#include "../common/team.cuh"
#include "swizzle.cuh"
#include "tile_order.cuh"

namespace kg::matmul {

// A warp's 16-bit results leave through a swizzled box of its rows in shared memory.
constexpr int kWarpRows = 16, kBoxBytes = kWarpRows * kRowBytes;

// Whether the result and the bias can move 16 bytes at a time.
inline bool writes_words(const Product& p) {
  return p.out_row_stride % 8 == 0 && (!p.bias || (p.bias_stride == 1 && is_aligned(p.bias)));
}

template <typename T>
__device__ T add(T a, T b) {
  return a + b;
}

template <typename T>
__device__ uint4 add(uint4 a, uint4 b) {
  const auto pair = [](uint32_t x, uint32_t y) {
    const Pair<T> sum = reinterpret_cast<Pair<T>&>(x) + reinterpret_cast<Pair<T>&>(y);
    return reinterpret_cast<const uint32_t&>(sum);
  };
  return {pair(a.x, b.x), pair(a.y, b.y), pair(a.z, b.z), pair(a.w, b.w)};
}

template <typename Bits>
__device__ void store_if(bool wanted, void* to, Bits value) {
  if (wanted) *static_cast<Bits*>(to) = value;
}

// In one instruction. The compiler would split the store of a word whose parts it has added to.
__device__ inline void store_if(bool wanted, void* to, uint4 word) {
  if (!wanted) return;
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(word.x), "r"(word.y),
               "r"(word.z), "r"(word.w));
}

// Stores the `square`th 16×16 values of a box.
__device__ inline void store_square(uint8_t* box, int square, const uint32_t* pairs) {
  const int lane = threadIdx.x % kWarp;
#if __CUDA_ARCH__ >= 900
  const uint32_t address = shared_address(box) + swizzled(lane % 16, 2 * square + lane / 16);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint8_t* word = box + swizzled(lane / 4 + i % 2 * 8, 2 * square + i / 2);
    reinterpret_cast<uint32_t*>(word)[lane % 4] = pairs[i];
  }
#endif
}

// Adds the bias to a box of rounded results and copies its first `cols` columns to memory, kWidth
// elements to a lane. It uses no TMA store, because compute-sanitizer's initcheck does not see one,
// and reports every later read of the result.
template <typename T, int kWidth, int kCols>
__device__ void copy_box(const Product& p, T* out, int first_col, int rows, int cols,
                         const uint8_t* box) {
  using Bits = std::conditional_t<kWidth == 1, T, uint4>;
  constexpr int kAcross = kCols / kWidth < kWarp ? kCols / kWidth : kWarp, kDown = kWarp / kAcross;
  const int lane = threadIdx.x % kWarp;
  const int top = lane / kAcross;
  constexpr int kAtOnce = kWarpRows / kDown < 4 ? kWarpRows / kDown : 4;
#pragma unroll 1
  for (int first = 0; first < kCols; first += kAcross * kWidth) {
    const int col = first + lane % kAcross * kWidth;
    const int own_rows = col < cols ? rows : 0;
    const T* bias = static_cast<const T*>(p.bias) + (first_col + col) * p.bias_stride;
#pragma unroll 1
    for (int above = 0; above < kWarpRows && (kWidth > 1 || above < rows);
         above += kAtOnce * kDown) {
      // All are read before the first is written, so that their waits overlap.
      Bits values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = above + top + i * kDown;
        values[i] =
            *reinterpret_cast<const Bits*>(box + row * kRowBytes + (2 * col ^ row % 8 * 16));
      }
      if (p.bias) {
        const Bits added = col < cols ? *reinterpret_cast<const Bits*>(bias) : Bits{};
#pragma unroll
        for (Bits& value : values) value = add<T>(value, added);
      }
      T* to = out + (above + top) * p.out_row_stride + first_col + col;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i, to += kDown * p.out_row_stride) {
        store_if(above + top + i * kDown < own_rows, to, values[i]);
      }
    }
  }
}

// Holds a warp's rounded results in registers, so that it can write them, a box at a time, while
// the tensor cores work on its next tile.
template <typename T, int kCols>
class RoundedRows {
 public:
  static constexpr int kBoxCols = kCols > 32 ? 64 : kCols, kBoxes = ceil_div(kCols, kBoxCols);

  // `corner` is that of the warp's rows, of which the first `rows` are wanted.
  __device__ __forceinline__ void take(const Product& p, const Corner& corner, int rows,
                                       const float (&sums)[kCols / 2]) {
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      pairs_[i] = round_pair<T>(scaled(p, sums[2 * i]), scaled(p, sums[2 * i + 1]));
    }
    out_ = row_of_result<T>(p, corner);
    rows_ = rows, col_ = corner.col;
    cols_ = rows_ > 0 ? min(int(p.b.lines) - col_, kCols) : 0;
  }

  // Writes the next `boxes` boxes, or as many as are left.
  __device__ __forceinline__ void write(const Product& p, bool in_words, uint8_t* box,
                                        int boxes = kBoxes) {
#pragma unroll 1
    for (; cols_ > 0 && boxes > 0; --boxes, col_ += kBoxCols, cols_ -= kBoxCols) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kBoxCols / 16; ++i) store_square(box, i, pairs_ + 4 * i);
      __syncwarp();
      // Registers cannot be indexed, so the next box moves to the front.
#pragma unroll
      for (int i = kBoxCols / 4; i < kCols / 4; ++i) pairs_[i - kBoxCols / 4] = pairs_[i];
      __builtin_expect(in_words, 1) ? copy_box<T, 8, kBoxCols>(p, out_, col_, rows_, cols_, box)
                                    : copy_box<T, 1, kBoxCols>(p, out_, col_, rows_, cols_, box);
    }
  }

 private:
  uint32_t pairs_[kCols / 4] = {};
  T* out_ = nullptr;
  int rows_ = 0, col_ = 0, cols_ = 0;
};

// Writes a float32 result straight from the registers. It has no bias.
template <int kCols>
__device__ __forceinline__ void write_floats(const Product& p, Corner corner, int rows,
                                             const float (&sums)[kCols / 2]) {
  const int lane = threadIdx.x % kWarp, col = corner.col + lane % 4 * 2, left = p.b.lines - col;
  corner.row += lane / 4, rows -= lane / 4;
  float* const out[]{row_of_result<float>(p, corner) + col,
                     row_of_result<float>(p, corner) + col + 8 * p.out_row_stride};
  with_flag(p.out_row_stride % 2 == 0, [&](auto in_pairs) {
#pragma unroll
    for (int n = 0; n < kCols / 4; ++n) {
      const int i = n / 2 * 8, own = n % 2 * 8 < rows ? left : 0;
      const float2 pair{scaled(p, sums[2 * n]), scaled(p, sums[2 * n + 1])};
      if constexpr (decltype(in_pairs)::value) {
        store_if(i < own, out[n % 2] + i, pair);
      } else {
        store_if(i < own, out[n % 2] + i, pair.x),
            store_if(i + 1 < own, out[n % 2] + i + 1, pair.y);
      }
    }
  });
}

}  // namespace kg::matmul
