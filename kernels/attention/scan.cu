// Reads a mask once, for the span of each row and the origin of each sequence: the first key that
// any of its rows sees. Attention then skips hidden blocks, and reads the mask again only for rows
// that are uneven. A team takes a row. Bound by reading the mask.

#include "layout.cuh"

namespace kg::attention {
namespace {

struct Seen {
  int first = INT32_MAX, end = 0, unchanged = 0;

  template <typename E>
  __device__ void add(E value, int key, int count = 1) {
    if (hides(value)) return;
    first = min(first, key), end = max(end, key + count);
    if (std::is_same_v<E, uint8_t> || float(value) == 0) unchanged += count;
  }
};

template <typename E>
__device__ Seen scan_row(const E* row, int keys, Team team) {
  constexpr int kSize = 16 / sizeof(E);
  const int head = min(int(-reinterpret_cast<uintptr_t>(row) % 16 / sizeof(E)), keys);
  const int body = (keys - head) / kSize * kSize;
  Seen seen;
  for (int i = team.lane; i < keys - body; i += team.size) {
    const int key = i < head ? i : i + body;
    seen.add(row[key], key);
  }
#pragma unroll 4
  for (int key = head + team.lane * kSize; key < head + body; key += team.size * kSize) {
    const uint4 word = *reinterpret_cast<const uint4*>(row + key);
    const uint32_t turned = __funnelshift_l(word.x, word.x, 8 * sizeof(E));
    if (word.x == turned && word.y == turned && word.z == turned && word.w == turned) {
      seen.add(reinterpret_cast<const E&>(turned), key, kSize);
      continue;
    }
#pragma unroll 1
    for (int i = key; i < key + kSize; ++i) seen.add(row[i], i);
  }
  return seen;
}

__global__ void scan_rows(Mask mask, Dtype dtype, int keys, int team_size, Span* spans,
                          int* origins) {
  let_next_kernel_start();
  const Team team(team_size);
  const int64_t index = team.index(), line = index / mask.queries;
  const int batch = line / mask.heads, head = line % mask.heads, query = index % mask.queries;
  Seen seen;
  const auto scan = [&]<typename E>(E) {
    seen = scan_row(mask_row<E>(mask, batch, head, query), keys, team);
  };
  if (batch < mask.batches) mask.additive ? with_element(dtype, scan) : scan(uint8_t{});
  int ends[]{-seen.first, seen.end};
  team.reduce(ends, Max{});
  const int first = -ends[0], end = ends[1], unchanged = team.combine(seen.unchanged, Add{});
  if (team.lane || batch >= mask.batches) return;
  spans[index] = Span::of(first, end, unchanged != end - first);
  if (!origins) return;
  if (mask.heads == 1 && mask.queries == 1) {
    origins[batch] = first;
  } else {
    atomicMin(origins + batch, first);
  }
}

}  // namespace

void scan_mask(Problem& p, Scratch& scratch, Stream stream) {
  Mask& mask = p.mask;
  const int64_t rows = int64_t{mask.batches} * mask.heads * mask.queries;
  auto* spans = static_cast<Span*>(scratch.take(rows * sizeof(Span) + mask.batches * sizeof(int)));
  int* origins = p.origins ? nullptr : reinterpret_cast<int*>(spans + rows);
  if (origins && rows > mask.batches) {
    check_cuda(cudaMemsetAsync(origins, 0x7f, mask.batches * sizeof(int), cudaStream_t(stream)));
  }
  const int team = team_size(rows, p.k.tokens / 4, kWarp, 512);
  launch(scan_rows, team_grid(rows, team, stream), mask, p.dtype, p.k.tokens, team, spans, origins);
  mask.spans = spans;
  if (origins) p.origins = origins, p.origin_stride = mask.batches > 1;
}

}  // namespace kg::attention
