// Reads each value once, eight words at a time in each thread, so the speed is that of reading.
//
// Neighbouring lanes follow whichever runs faster in memory: the summed axis, or the results. Where
// results are few, several blocks share each, and their subtrees are summed by another launch.

#include "../common/runs.cuh"
#include "../common/tree.cuh"
#include "level.cuh"
#include "load.cuh"

namespace kg::mean {
namespace {

constexpr int kThreads = 256, kLoads = 8, kLevels = 4, kMostSteps = 1 << kLevels;

struct Split {
  int lanes;  // along rows, those of a warp that share a result; across, those that do not
  int warps;  // that share a result, along rows
  int steps;  // of kLoads loads each
  unsigned parts;
  float* subtrees;  // where there are several parts
};

// Takes up to 2^kLevels subtrees of one size in order, and keeps one for each bit of their count.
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
__global__ void __launch_bounds__(kThreads, kForm == Form::kShifted ? 4 : 1)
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

  Cascade cascade;
  int step = 0;
#pragma unroll 1
  for (; step < split.steps && __any_sync(kAllLanes, left > 0); ++step) {
    Load<T, kForm> loads[kLoads];
#pragma unroll
    for (auto& load : loads) load.start(next, left), next += stripe * stride, left -= stripe;
    Load<T, kForm> beyond;
    if constexpr (kForm == Form::kShifted) beyond.start(next, member % kWarp ? 0 : left);
    float sums[kLoads];
#pragma unroll
    for (int n = 0; n < kLoads; ++n) {
      if constexpr (kForm == Form::kShifted)
        loads[n].shift(next - (kLoads - n) * stripe, left + (kLoads - n) * stripe,
                       n + 1 < kLoads ? loads[(n + 1) % kLoads] : beyond);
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
__global__ void __launch_bounds__(kThreads, 1)
    sum_across(const __grid_constant__ Reduction r, const Split split) {
  constexpr int kSize = Load<T, kForm>::kSize;
  const int down = kThreads / split.lanes, rank = threadIdx.x / split.lanes;
  const unsigned tiles = gridDim.x / split.parts;
  const int64_t part = blockIdx.x / tiles, first = (part * down + rank) * split.steps * kLoads;
  const int64_t index =
      (int64_t{blockIdx.x % tiles} * split.lanes + threadIdx.x % split.lanes) * kSize;
  const T* next = static_cast<const T*>(r.data) + r.kept.offset(index) + first * r.stride;
  int left = index < r.count ? clamp(r.length - first, 0, INT32_MAX) : 0;
  let_next_kernel_start();
  wait_for_previous_kernel();

  Cascade cascades[kSize];
  int step = 0;
#pragma unroll 1
  for (; step < split.steps && left > 0; ++step) {
    Load<T, kForm> loads[kLoads];
#pragma unroll
    for (auto& load : loads) load.start(next, left), next += r.stride, --left;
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
  for (int i = 0; i < kSize; ++i) {
    split.parts > 1 ? void(split.subtrees[part * r.count + index + i] = sums[i])
                    : write_mean(r, index + i, sums[i]);
  }
}

bool is_along(const Reduction& r) {
  return r.kept.used == 0 || (r.length > 1 && r.stride <= r.kept.strides[r.kept.used - 1]);
}

// Threads take several steps only while that leaves the GPU enough blocks.
void share_out(Split& split, int64_t tiles, int64_t steps_per_tile) {
  const int64_t enough = 4 * sm_count();
  split.steps = power_of_two(steps_per_tile, kMostSteps);
  while (split.steps > 1 && tiles * ceil_div(steps_per_tile, split.steps) < enough)
    split.steps /= 2;
  split.parts = clamp(ceil_div(steps_per_tile, split.steps), 1, INT32_MAX);
}

template <typename T, Form kForm>
int64_t sum_level(Reduction& r, bool early, Scratch& scratch, Stream stream) {
  const bool along = is_along(r);
  constexpr int kSize = Load<T, kForm>::kSize;
  Split split{};
  int64_t tiles, per_step;
  if (along) {
    // Single elements are too little work to pay for a block's barrier, where rows are many.
    const int most = kForm == Form::kSingle && r.count > 64 * sm_count() ? kWarp : kThreads;
    const int team = power_of_two(ceil_div(r.length, kLoads * kSize), most);
    split.lanes = min(team, kWarp), split.warps = team / split.lanes;
    tiles = ceil_div(r.count, kThreads / team), per_step = team * kLoads * kSize;
  } else {
    const int down = power_of_two(ceil_div(r.length, kLoads), kThreads);
    split.lanes = max(power_of_two(r.count / kSize, kWarp), kThreads / down);
    tiles = ceil_div(r.count / kSize, split.lanes), per_step = kThreads / split.lanes * kLoads;
  }
  share_out(split, tiles, ceil_div(r.length, per_step));
  if (split.parts > 1)
    split.subtrees = static_cast<float*>(scratch.take(r.count * split.parts * sizeof(float)));
  constexpr Form kAcross = kForm == Form::kShifted ? Form::kSingle : kForm;
  launch(along ? sum_along<T, kForm> : sum_across<T, kAcross>,
         {tiles * split.parts, kThreads, stream, early}, r, split);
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

using Level = int64_t (*)(Reduction&, bool early, Scratch&, Stream);

// `later` is true after the first level, where little is left and the first one's code is cached.
Level level_for(const Reduction& r, bool later) {
  const bool along = is_along(r), packed = is_packed(r, along), contiguous = is_contiguous(r);
  if (contiguous && !(later && packed)) {
    // A thread of this file's kernels has little to read in a short row, even in words.
    const bool narrow = r.stride * bytes_of(r.dtype) < kLineBytes;
    const int64_t longest = narrow ? (packed ? 16 : 512) : (packed ? 32 : INT64_MAX);
    if (r.length <= longest) return sum_level_in_columns;
  }
  Level level = nullptr;
  with_element(r.dtype, [&]<typename T>(T) {
    level = packed       ? sum_level<T, Form::kPacked>
            : contiguous ? sum_level_in_tiles
                         : sum_level<T, Form::kSingle>;
    if constexpr (sizeof(T) == 2) {
      // Such a row takes whole warps.
      const bool is_long = r.length > kWarp / 2 * kLoads * Word<T>::kSize;
      if (!packed && along && r.stride == 1 && is_long) level = sum_level<T, Form::kShifted>;
    }
  });
  return level;
}

}  // namespace

void reduce(Reduction r, Scratch& scratch, Stream stream) {
  for (int64_t parts = 0; r.count && parts != 1;)
    parts = level_for(r, parts > 1)(r, parts > 1, scratch, stream);
}

}  // namespace kg::mean
