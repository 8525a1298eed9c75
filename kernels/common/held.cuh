// The values that columns.cuh gives a thread, in registers.
#pragma once

#include <cfloat>

#include "columns.cuh"
#include "element.cuh"
#include "tree.cuh"

namespace kg {

template <typename T, bool kStaged>
class Held {
 public:
  static constexpr int kRows = 4 / sizeof(T);

  // One in which the thread starts.
  struct Row {
    int64_t slab, part, col;
    int limit;
  };

  __device__ explicit Held(const Columns& columns) : columns_(columns) {
    first_ = int64_t{blockIdx.x} * columns.rows_per_block;
    first_part_ = kStaged ? int64_t{blockIdx.x} * columns.by_width.into(columns.rows_per_block)
                          : first_ / columns.width;
  }

  __device__ float operator()(int n, int which) const { return Word<T>{{bits_[n]}}[which]; }

  // Replaces value n of each row with `value(which)`.
  template <typename F>
  __device__ void set(int n, F value) {
    if constexpr (kRows == 1) {
      bits_[n] = __float_as_uint(value(0));
    } else {
      bits_[n] = round_pair<T>(value(0), value(1));
    }
  }

  // Of kCount values of each row, passing over NaN. Never -inf.
  template <int kCount>
  __device__ void largest(int first, float (&tops)[kRows]) const {
    Word<T> top{{bits_[first]}};
#pragma unroll
    for (int n = first + 1; n < first + kCount; ++n) top = top.larger({{bits_[n]}});
#pragma unroll
    for (int which = 0; which < kRows; ++which) tops[which] = fmaxf(-FLT_MAX, top[which]);
  }

  // Or the compiler would keep 16-bit values widened from one pass to the next.
  __device__ void forget(int first = 0, int count = kHeld) {
#pragma unroll
    for (int n = first; n < first + count; ++n) asm volatile("" : "+r"(bits_[n]));
  }

  __device__ bool leads() const { return threadIdx.x < columns_.lanes; }

  __device__ bool exists(int n, int which) const { return columns_.ranks[n] < limits_[which]; }

  __device__ bool exists(int n) const {
    return columns_.ranks[n] < max(limits_[0], limits_[kRows - 1]);
  }

  __device__ Row row(int which) const {
    const Columns& c = columns_;
    const int lane = threadIdx.x & (c.lanes - 1);
    const int index =
        kRows == 2 && !kStaged && c.neighbours ? 2 * lane + which : which * c.lanes + lane;
    const int64_t far = index + (kStaged ? 0 : first_ - first_part_ * c.width);
    const int passed =
        !kStaged && c.width > Columns::kMostDivided ? far >= c.width : c.by_width.into(far);
    Row row = start_of(first_part_ + passed);
    row.col = far - passed * c.width;
    if (index >= rows() || index >= c.rows) return row;
    if (!c.is_short) {
      row.limit = min(c.whole.length - row.part * c.length, int64_t{c.length}) - position();
    } else {
      row.limit =
          kStaged ? rows() - index : c.least + ((c.in_slab ? row.col : row.slab) < c.longer);
    }
    return row;
  }

  // Values that do not exist read as `absent`. All threads of the block must call it together.
  __device__ __forceinline__ void load(const T* x, T absent) {
    if constexpr (kStaged) {
      const auto [start, size] = run();
      x = start_run(dynamic_shared(), x + start, size) - start;
    }
#pragma unroll
    for (int which = 0; which < kRows; ++which) {
      const Row own = row(which);
      offsets_[which] = offset_of(own) + position() * columns_.whole.after,
      limits_[which] = own.limit;
    }
    if (kStaged) finish_runs();
    const uint32_t none = reinterpret_cast<const Bits&>(absent);
    if (kRows == 1 || is_paired()) {
      for_each(x, 0, [&](int n, auto at) {
        bits_[n] = read<uint32_t>(at, exists(n, 0), kRows == 1 ? none : none * 0x10001u);
      });
    } else {
      for_each(x, 0, [&](int n, auto at) { bits_[n] = read<Bits>(at, exists(n, 0), none); });
      for_each(x, kRows - 1, [&](int n, auto at) {
        bits_[n] = __byte_perm(bits_[n], read<Bits>(at, exists(n, kRows - 1), none), 0x5410);
      });
    }
  }

  // To the same places in another tensor. All threads of the block must call it together.
  __device__ __forceinline__ void store(T* out) {
    const auto [start, size] = kStaged ? run() : Run{};
    T* to = kStaged ? place_of_run(dynamic_shared(), out + start) : out;
    if (kStaged) __syncthreads();
#pragma unroll
    for (int& limit : limits_) asm volatile("" : "+r"(limit));
    if (kRows == 1 || is_paired()) {
      for_each(to - start, 0, [&](int n, auto at) { write<uint32_t>(at, exists(n, 0), bits_[n]); });
    } else {
#pragma unroll
      for (int which = 0; which < kRows; ++which) {
        for_each(to - start, which, [&](int n, auto at) {
          write<Bits>(at, exists(n, which), bits_[n] >> 16 * which);
        });
      }
    }
    if (kStaged) store_run(out + start, to, size);
  }

  // Combines the shares of each row: as a balanced tree, if `Op` is `Add`. All threads of the block
  // must call it together, and at most once for each `Op`. Those that `want` it get the result.
  template <typename Op>
  __device__ __forceinline__ void combine(float (&values)[kRows], Op op, bool want = true) const {
    constexpr bool kAdds = std::is_same_v<Op, Add>;
    const int lanes = columns_.lanes, count = columns_.exchanged(),
              shift = __ffs(max(lanes, kWarp)) - 1;
    if (blockDim.x == lanes) return;
    float* own = reinterpret_cast<float*>(dynamic_shared() + columns_.tile_bytes) +
                 kAdds * 2 * count + (threadIdx.x & (lanes - 1));
#pragma unroll
    for (int which = 0; which < kRows; ++which) {
      values[which] = across_lanes(values[which], op, lanes);
      if (threadIdx.x % kWarp < lanes)
        own[which * count + (threadIdx.x >> shift) * lanes] = values[which];
    }
    __syncthreads();
    if (!want) return;
#pragma unroll
    for (int which = 0; which < kRows; ++which, own += count) {
      if constexpr (kAdds) {
        values[which] = tree_in_memory(own, lanes, blockDim.x >> shift, 0);
      } else {
#pragma unroll 4
        for (int at = 0; at < count; at += lanes) values[which] = op(values[which], own[at]);
      }
    }
  }

 private:
  using Bits = std::conditional_t<kRows == 1, uint32_t, uint16_t>;
  using Address = std::conditional_t<kStaged, uint32_t, uintptr_t>;

  struct Run {
    int64_t start;
    int size;
  };

  __device__ bool is_paired() const { return !kStaged && columns_.paired; }

  __device__ int rows() const {
    return min(columns_.count - first_, int64_t{columns_.rows_per_block});
  }

  // Where this thread's share starts in its part.
  __device__ int position() const {
    return (threadIdx.x >> (__ffs(columns_.lanes) - 1)) * columns_.group;
  }

  // Counting the parts of all slabs.
  __device__ Row start_of(int64_t part) const {
    if (columns_.parts == 1) return {part};
    const int64_t slab = part / columns_.parts;
    return {slab, part - slab * columns_.parts};
  }

  __device__ int64_t offset_of(const Row& row) const {
    return (row.slab * columns_.whole.length + row.part * columns_.length) * columns_.whole.after +
           row.col;
  }

  __device__ Run run() const {
    const int64_t start = offset_of(start_of(first_part_));
    return {start, int(offset_of(start_of(first_part_ + columns_.by_width.into(rows()))) - start)};
  }

  template <typename F>
  __device__ __forceinline__ void for_each(const T* tensor, int which, F f) const {
    const T* first = tensor + offsets_[which];
    const Address address = kStaged ? shared_address(first) : reinterpret_cast<uintptr_t>(first);
#pragma unroll
    for (int n = 0; n < kHeld; ++n) f(n, Address(address + columns_.offsets[n]));
  }

  template <typename U>
  __device__ static U* pointer(Address at) {
    return static_cast<U*>(kStaged ? __cvta_shared_to_generic(at) : __cvta_global_to_generic(at));
  }

  template <typename U>
  __device__ static uint32_t read(Address at, bool wanted, uint32_t otherwise) {
    return !wanted ? otherwise : kStaged ? *pointer<U>(at) : __ldg(pointer<U>(at));
  }

  template <typename U>
  __device__ static void write(Address at, bool wanted, uint32_t bits) {
    if (wanted) *pointer<U>(at) = bits;
  }

  const Columns& columns_;
  int64_t first_, first_part_, offsets_[kRows];
  int limits_[kRows];
  uint32_t bits_[kHeld];
};

// Calls `f` with the size of a group, from 4 to kMost, as a compile-time constant.
template <int kMost, typename F>
__device__ __forceinline__ void with_group(int group, F f) {
  if constexpr (kMost > 4) {
    if (group < kMost) return with_group<kMost / 2>(group, f);
  }
  f(std::integral_constant<int, kMost>{});
}

}  // namespace kg
