// Reads each value once, eight words at a time in each thread, so the speed is that of reading.
//
// Neighbouring lanes follow whichever runs faster in memory: the summed axis, or the results. Where
// results are few, several blocks share each, and their subtrees are summed by another launch.

#include "../common/runs.cuh"
#include "../common/tree.cuh"
#include "level.cuh"
#include "split.cuh"

namespace kg::mean {
namespace {

// Takes up to 2^kLevels subtrees of one size in order, and keeps one for each bit of their count.
template <int kLevels>
struct Cascade {
  float waiting[kLevels + 1];

  __device__ void add(int step, float value) {
#pragma unroll
    for (int level = 0; level <= kLevels; ++level) {
      const int done = (1 << level) - 1;
      if ((step & done) != done) continue;
      if (step >> level & 1) {
        value += waiting[level];
      } else {
        waiting[level] = value;
      }
    }
  }

  // Starting from zero also turns -0 into 0, so the zeros that fill the tree leave no trace.
  __device__ float total(int steps) const {
    float sum = 0.0f;
#pragma unroll
    for (int level = 0; level <= kLevels; ++level)
      sum += steps >> level & 1 ? waiting[level] : 0.0f;
    return sum;
  }
};

template <typename T, Form kForm>
__global__ void __launch_bounds__(kThreads, kForm == Form::kShifted ? 3 : 1)
    sum_along(const __grid_constant__ Reduction r, const Split split) {
  constexpr int kSize = Load<T, kForm>::kSize;
  const int team = split.lanes * split.warps, member = threadIdx.x & (team - 1);
  const int64_t part = blockIdx.x % split.parts;
  const int64_t index =
      (int64_t{blockIdx.x / split.parts} * kThreads + threadIdx.x) >> (__ffs(team) - 1);
  const int stripe = split.lanes * kSize;
  const int64_t first = (part * split.warps + member / kWarp) * split.steps * kLoads * stripe +
                        member % kWarp * kSize;
  const int64_t stride = kForm == Form::kSingle ? r.stride : 1;
  const T* next = static_cast<const T*>(r.data) + r.kept.offset(index) + first * stride;
  int left = index < r.count ? clamp(r.length - first, 0, INT32_MAX) : 0;
  let_next_kernel_start();
  wait_for_previous_kernel();

  Cascade<kLevels> cascade;
  int step = 0;
#pragma unroll 1
  for (; step < split.steps && __any_sync(kAllLanes, left > 0); ++step) {
    Load<T, kForm> loads[kLoads];
#pragma unroll
    for (auto& load : loads) load.start(next, left), next += stripe * stride, left -= stripe;
    float sums[kLoads];
#pragma unroll
    for (int n = 0; n < kLoads; ++n) {
      loads[n].finish(next);
      float values[kSize];
#pragma unroll
      for (int i = 0; i < kSize; ++i) values[i] = loads[n][i];
      sums[n] = tree_of_values<kSize>(values);
    }
    cascade.add(step, tree_of_interleaved(sums, split.lanes));
  }
  float sum = cascade.total(step);
  if (split.warps > 1) {
    __shared__ float by_warp[kThreads / kWarp];
    if (member % kWarp == 0) by_warp[threadIdx.x / kWarp] = sum;
    __syncthreads();
    sum = by_warp[(threadIdx.x - member) / kWarp + (member & (split.warps - 1))];
    sum = tree_of_lanes(sum, Add{}, split.warps);
  }
  if (member || index >= r.count) return;
  split.parts > 1 ? void(split.subtrees[index * split.parts + part] = sum)
                  : write_mean(r, index, sum);
}

template <typename T, Form kForm>
__global__ void __launch_bounds__(kThreads, kForm == Form::kShifted ? 2 : 1)
    sum_across(const __grid_constant__ Reduction r, const Split split) {
  constexpr int kSize = Load<T, kForm>::kSize;
  const int down = kThreads / split.lanes, rank = threadIdx.x / split.lanes;
  const unsigned tiles = gridDim.x / split.parts;
  const int64_t part = blockIdx.x / tiles, first = (part * down + rank) * split.steps * kLoads;
  const int64_t word = int64_t{blockIdx.x % tiles} * split.lanes + threadIdx.x % split.lanes;
  int64_t index = word * kSize, offset;
  int cols = kSize, in_last_row = kSize;
  if constexpr (kForm == Form::kShifted) {
    // The input is contiguous. Past the last column lies the next row, which is read and not used.
    const int64_t words = ceil_div(r.stride, kSize), slab = word / words;
    const int64_t col = (word - slab * words) * kSize;
    index = slab * r.stride + col, offset = slab * r.stride * r.length + col;
    cols = min(r.stride - col, int64_t{kSize}), in_last_row = clamp(r.count - index, 0, 2 * kSize);
  } else {
    offset = r.kept.offset(index);
  }
  const T* next = static_cast<const T*>(r.data) + offset + first * r.stride;
  int left = index < r.count ? clamp(r.length - first, 0, INT32_MAX) : 0;
  let_next_kernel_start();
  wait_for_previous_kernel();

  Cascade<levels_across(kForm)> cascades[kSize];
  int step = 0;
#pragma unroll 1
  for (; step < split.steps && left > 0; ++step) {
    Load<T, kForm> loads[kLoads];
#pragma unroll
    for (auto& load : loads) {
      // What may be read from there on.
      load.start(next, left > 1 ? 2 * kSize : left == 1 ? in_last_row : 0);
      next += r.stride, --left;
      // Or the compiler would keep a pointer for each piece of each load.
      if (kForm == Form::kShifted) asm volatile("" : "+l"(next));
    }
    // Rows that lie eight apart start at the same place in a word.
#pragma unroll
    for (int n = 0; n < kLoads; ++n) loads[n].finish(next + n * r.stride);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      float values[kLoads];
#pragma unroll
      for (int n = 0; n < kLoads; ++n) values[n] = loads[n][i];
      cascades[i].add(step, tree_of_values<kLoads>(values));
    }
  }
  float sums[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) sums[i] = cascades[i].total(step);
  // A thread hands its sums over once, to a place of its own, and then rests.
  __shared__ float handed[kSize][kThreads];
#pragma unroll 1
  for (int apart = 1; apart < down; apart *= 2) {
    const int place = rank & (2 * apart - 1);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (place == apart) handed[i][threadIdx.x] = sums[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (place == 0) sums[i] += handed[i][threadIdx.x + apart * split.lanes];
    }
  }
  if (rank || index >= r.count) return;
#pragma unroll
  for (int i = 0; i < kSize && i < cols; ++i) {
    split.parts > 1 ? void(split.subtrees[part * r.count + index + i] = sums[i])
                    : write_mean(r, index + i, sums[i]);
  }
}

bool is_along(const Reduction& r) {
  return r.kept.used == 0 || (r.length > 1 && r.stride <= r.kept.strides[r.kept.used - 1]);
}

template <typename T, Form kForm>
int64_t sum_level(Reduction& r, bool early, Scratch& scratch, Stream stream) {
  const bool along = is_along(r);
  Split split{};
  const int64_t tiles =
      (along ? split_along : split_across)(split, r, kForm, Load<T, kForm>::kSize);
  if (split.parts > 1)
    split.subtrees = static_cast<float*>(scratch.take(r.count * split.parts * sizeof(float)));
  auto kernel = sum_along<T, kForm>;
  if constexpr (kForm != Form::kShifted || sizeof(T) == 2) {
    if (!along) kernel = sum_across<T, kForm>;
  }
  launch(kernel, {tiles * split.parts, kThreads, stream, early}, r, split);
  continue_from(r, split.subtrees, split.parts, along);
  return split.parts;
}

bool is_packed(Reduction r, bool along) {
  const int size = 16 / bytes_of(r.dtype);
  if (!along) {  // the last kept axis changes places with the summed one
    const int last = r.kept.used - 1;
    const int64_t stride = r.stride;
    r.length = r.kept.sizes[last], r.stride = r.kept.strides[last], r.kept.strides[last] = stride;
  }
  return r.stride == 1 && r.length % size == 0 && r.kept.strides_divide_by(size) &&
         is_aligned(r.data);
}

bool is_contiguous(const Reduction& r) {
  if (r.length < 2 || r.stride < 1) return false;
  Axes dense;
  dense.push(r.count / r.stride, r.length * r.stride), dense.push(r.stride, 1);
  bool same = dense.used == r.kept.used;
  for (int i = 0; same && i < dense.used; ++i) {
    same = dense.sizes[i] == r.kept.sizes[i] && dense.strides[i] == r.kept.strides[i];
  }
  return same;
}

// For rows that are not whole words. The other kernels are quicker for short ones, for very long
// ones in float32, and for few columns that can be read in pairs.
bool suits_shifting(const Reduction& r, bool along, bool in_wide_slabs) {
  if (r.dtype == Dtype::kFloat32)
    return along && r.stride == 1 && 2048 < r.length && r.length <= 65536;
  if (along) return r.stride == 1 && r.length > 1024;
  return in_wide_slabs && (r.stride % 2 ? r.length > 32 : min(r.length, r.stride) > 256);
}

using Level = int64_t (*)(Reduction&, bool early, Scratch&, Stream);

// `later` is true after the first level, where little is left and the first one's code is cached.
Level level_for(const Reduction& r, bool later) {
  const bool along = is_along(r), packed = is_packed(r, along), contiguous = is_contiguous(r);
  const bool narrow = r.stride * bytes_of(r.dtype) < kLineBytes;
  const bool shifted = !packed && suits_shifting(r, along, contiguous && !narrow);
  // A thread of this file's kernels has little to read in a short row, even in words. Where few
  // results follow the summed axis, its words lie far from those of the next thread.
  if (contiguous && !shifted && !(later && packed)) {
    if (!narrow && (!packed || r.length <= 32)) return sum_level_in_columns;
    if (narrow && !(packed && along && r.length > 8))
      return r.length < 16 ? sum_level_in_columns : sum_level_in_tiles;
  }
  Level level = nullptr;
  with_element(r.dtype, [&]<typename T>(T) {
    level = packed    ? sum_level<T, Form::kPacked>
            : shifted ? sum_level<T, Form::kShifted>
                      : sum_level<T, Form::kSingle>;
  });
  return level;
}

}  // namespace

void reduce(Reduction r, Scratch& scratch, Stream stream) {
  for (int64_t parts = 0; r.count && parts != 1;)
    parts = level_for(r, parts > 1)(r, parts > 1, scratch, stream);
}

}  // namespace kg::mean
