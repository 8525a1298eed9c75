// Moves tiles of a contiguous tensor through shared memory, for a reduction whose rows cannot be
// read in whole words one by one.
//
// A slab is one index of the first axis of (before, length, after). A tile is either one run of
// memory, which holds several slabs or a part of one, or else a strip of a part's columns.
#pragma once

#include "async_copy.cuh"
#include "divisor.cuh"
#include "element.cuh"
#include "team.cuh"

namespace kg {

constexpr int kUsualTileBytes = 16 << 10, kMostTileThreads = 256;

struct Tiling {
  Slabs whole;
  int slabs, length;  // of a full tile
  Divisor width, rows;
  uint32_t parts, strips;
  int bytes;  // with room to start at any place in a word

  // A strip's width is a power of two, and holds whole words.
  Tiling(const Slabs& whole, int most_length, int most_width, Dtype dtype)
      : whole(whole),
        length(clamp(whole.length, 1, most_length)),
        width(clamp(whole.after, 1, most_width)),
        parts(ceil_div(whole.length, length)),
        strips(ceil_div(whole.after, width.value)) {
    const int slab_bytes = length * width.value * bytes_of(dtype);
    slabs = parts > 1 || strips > 1 ? 1 : clamp(kUsualTileBytes / slab_bytes, 1, whole.before);
    rows = Divisor(slabs * width.value);
    bytes = round_up(slabs * slab_bytes, 16) + 16;
  }

  // For `items` pieces of work in each tile, which the threads share out evenly.
  Grid grid(int items, int other_bytes, Stream stream) const {
    const int threads = round_up(ceil_div(items, ceil_div(items, kMostTileThreads)), kWarp);
    Grid grid{ceil_div(whole.before, slabs) * parts * strips, max(threads, 2 * kWarp), stream};
    grid.shared_bytes = bytes + other_bytes;
    return grid;
  }
};

template <typename T>
class Tile {
 public:
  int64_t first_row;  // counting the rows of the whole tensor
  int part, length, rows, pitch;

  // Loads the tile of that number. All threads of the block must call it together.
  __device__ Tile(const Tiling& tiling, uint32_t number, const T* tensor, void* shared)
      : pitch(tiling.width.value), tiling_(tiling) {
    const Slabs& whole = tiling.whole;
    const int64_t col = int64_t{number % tiling.strips} * pitch;
    const int64_t slab = int64_t{number / tiling.strips / tiling.parts} * tiling.slabs;
    part = number / tiling.strips % tiling.parts;
    const int64_t position = int64_t{part} * tiling.length;
    first_row = slab * whole.after + col;
    length = clamp(whole.length - position, 0, tiling.length);
    rows = clamp(whole.before - slab, 0, tiling.slabs) * clamp(whole.after - col, 0, pitch);
    offset_ = (slab * whole.length + position) * whole.after + col;
    held_ = static_cast<T*>(shared) + place_in_word(tensor + offset_);
    load(tensor + offset_);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
  }

  // The elements of a row are `pitch` apart.
  __device__ T* row(int index) const {
    return held_ + index + tiling_.width.into(index) * (length - 1) * pitch;
  }

  // Writes the tile to the same place in another tensor. All threads must call it together.
  __device__ void store(T* tensor) const {
    T* to = tensor + offset_;
    __syncthreads();
    for_each_piece(
        to,
        [&](int own, int64_t far) { reinterpret_cast<const Word<T>&>(held_[own]).store(to + far); },
        [&](int own, int64_t far) { to[far] = held_[own]; });
  }

 private:
  static constexpr int kSize = Word<T>::kSize, kLoads = 16;

  __device__ static int place_in_word(const T* address) {
    return reinterpret_cast<uintptr_t>(address) / sizeof(T) % kSize;
  }

  __device__ bool is_strip_of_words(const T* global) const {
    return tiling_.whole.after % kSize == 0 && !place_in_word(global) && !place_in_word(held_);
  }

  // Where a strip's element lies in the tensor, or -1 if outside it.
  __device__ int64_t in_tensor(int own) const {
    const int col = own & (pitch - 1), position = own >> (__ffs(pitch) - 1);
    return col < rows && position < length ? position * tiling_.whole.after + col : -1;
  }

  // Calls `word` or `element` with the place in the tile and the place in the tensor.
  template <typename OfWord, typename OfElement>
  __device__ void for_each_piece(const T* global, OfWord word, OfElement element) const {
    if (tiling_.strips > 1) {
      return with_flag(is_strip_of_words(global), [&]<bool kInWords>(std::bool_constant<kInWords>) {
        constexpr int kStep = kInWords ? kSize : 1;
        for (int own = threadIdx.x * kStep; own < length * pitch; own += blockDim.x * kStep) {
          const int64_t far = in_tensor(own);
          if (far >= 0) kInWords ? word(own, far) : element(own, far);
        }
      });
    }
    const int size = rows * length, place = place_in_word(global);
    const int head = place == place_in_word(held_) ? min((kSize - place) % kSize, size) : size;
    const int body = (size - head) / kSize * kSize;
    for (int i = threadIdx.x * kSize; i < body; i += blockDim.x * kSize) word(head + i, head + i);
    for (int i = threadIdx.x; i < size - body; i += blockDim.x) {
      const int own = i < head ? i : i + body;
      element(own, own);
    }
  }

  __device__ void load(const T* from) const {
    if (tiling_.strips > 1 && !is_strip_of_words(from)) return load_elements_of_strip(from);
    for_each_piece(
        from,
        [&](int own, int64_t far) {
          start_copy<16>(reinterpret_cast<float*>(held_ + own),
                         reinterpret_cast<const float*>(from + far), true);
        },
        [&](int own, int64_t far) { held_[own] = from[far]; });
  }

  // Many at once, since they pass through registers.
  __device__ void load_elements_of_strip(const T* from) const {
#pragma unroll 1
    for (int first = threadIdx.x; first < length * pitch; first += kLoads * blockDim.x) {
      T values[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int64_t far = in_tensor(first + i * blockDim.x);
        values[i] = far >= 0 ? from[far] : T(0.0f);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (const int own = first + i * blockDim.x; own < length * pitch) held_[own] = values[i];
      }
    }
  }

  const Tiling& tiling_;
  int64_t offset_;
  T* held_;
};

}  // namespace kg
