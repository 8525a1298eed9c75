// Chooses the path of a call, and gathers what both backward paths need to know of each query.

#include "weights.cuh"

namespace kg::attention {
namespace {

constexpr int kRows = 32, kTeam = 8;

// Eight lanes take a row. Bound by reading the output and its gradient.
__global__ void __launch_bounds__(kRows* kTeam)
    gather_facts(const __grid_constant__ Problem p, const Heads grad, const Tiling tiling,
                 bool in_words, QueryFacts* facts) {
  const Tile tile = tiling.find_queries(p, blockIdx.x);
  const Sequence s(p, tile.sequence);
  const int row = threadIdx.x / kTeam, lane = threadIdx.x % kTeam;
  const int head = tiling.head_of(tile, row), query = tiling.token_of(tile, row);
  const int batch = s.queries.batch, token = s.queries.start + query;
  const bool exists = row < tiling.rows_of(tile, s.queries.length);
  const int dim = exists ? grad.dim : 0;
  float mean = 0;
  with_element(p.dtype, [&]<typename T>(T) {
    const T* a = reinterpret_cast<T*>(row_address(p.out, sizeof(T), batch, head, token));
    const T* b = reinterpret_cast<T*>(row_address(grad, sizeof(T), batch, head, token));
    if (!in_words) {
      for (int i = lane; i < dim; i += kTeam) mean = fmaf(float(a[i]), float(b[i]), mean);
      return;
    }
#pragma unroll 2
    for (int i = lane * Word<T>::kSize; i < dim; i += kTeam * Word<T>::kSize) {
      const Word<T> x = Word<T>::stream(a + i), y = Word<T>::stream(b + i);
#pragma unroll
      for (int j = 0; j < Word<T>::kSize; ++j) mean = fmaf(x[j], y[j], mean);
    }
  });
  mean = across_lanes(mean, Add{}, 1, kTeam);
  if (!exists || lane) return;
  const int64_t number = row_number(p.q, batch, head, token);
  facts[number] = {p.log_sums[number], mean, s.span(p, head, query)};
}

// TMA cannot describe an empty tensor.
bool takes_tensor_cores(const Problem& p) {
  return uses_tensor_cores(p.dtype, p.q.dim, p.v.dim) && count_rows(p.q) && count_rows(p.k);
}

}  // namespace

bool uses_tensor_cores(Dtype dtype, int64_t dim, int64_t value_dim) {
  const auto fits = [](int64_t size) { return size > 0 && size <= 256 && size % 8 == 0; };
  return KG_HOPPER && dtype != Dtype::kFloat32 && fits(dim) && fits(value_dim);
}

void attend(const Problem& p, Scratch& scratch, Stream stream) {
#if KG_HOPPER
  if (takes_tensor_cores(p)) return attend_on_tensor_cores(p, scratch, stream);
#endif
  attend_plainly(p, stream);
}

void differentiate(const Problem& p, const Gradients& g, Scratch& scratch, Stream stream) {
  auto* facts = static_cast<QueryFacts*>(scratch.take(count_rows(p.q) * sizeof(QueryFacts)));
  const Tiling tiling = Tiling::of_queries(p, kRows);
  const bool aligned = takes_tensor_cores(p);
  launch(gather_facts, {tiling.count(), kRows * kTeam, stream}, p, g.out, tiling, aligned, facts);
#if KG_HOPPER
  if (aligned && !g.scores) return differentiate_on_tensor_cores(p, g, facts, stream);
#endif
  differentiate_plainly(p, g, facts, stream);
}

}  // namespace kg::attention
