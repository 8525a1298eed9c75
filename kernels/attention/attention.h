// One call of attention, as the binding hands it to the kernels:
//
//   out[i] = sum over the keys j that query i sees of softmax(scale q[i]·k[j] + mask[i, j]) v[j]
#pragma once

#include "../common/views.h"

namespace kg::attention {

// The kernels count tokens in 32 bits, and add two such counts.
constexpr int kMostTokens = (1 << 30) - 4096;

// A tensor of (batches, heads, tokens, dim), contiguous along `dim`. Sequences that lie end to end
// are one batch. In a paged cache, each page is a batch.
struct Heads {
  void* data;
  int64_t batch_stride, head_stride, token_stride;
  int batches, heads, tokens, dim;
};

struct Span;

// Contiguous along the keys. An axis that is broadcast has size 1 and stride 0.
struct Mask {
  const void* data;
  bool additive;  // in the dtype of the queries, and otherwise boolean
  int64_t batch_stride, head_stride, query_stride;
  int batches, heads, queries;
  const Span* spans;  // of each of its rows
};

struct Problem {
  Dtype dtype;
  Heads q, k, v, out;
  float* log_sums;  // of each row's weights, in base 2; may be null
  int sequences;
  float scale, inverse_scale;
  bool causal;
  int window;
  Mask mask;
  // Each of these may be null. A sequence's origin is the key from which its blocks are counted.
  const int *origins, *query_offsets, *key_offsets, *key_lengths, *page_table;
  int origin_stride, pages_per_sequence;
};

struct Gradients {
  Heads out, q, k, v;
  float* scores;  // (batches, heads, queries, keys), filled with zeros; may be null
};

// Finds the spans of the mask's rows, and the origins unless they are given.
void scan_mask(Problem& problem, Scratch& scratch, Stream stream);

// Follows only the GPU, the dtype and the head sizes, because the two paths have different bits.
// The tensor cores need every row of q, k and v aligned to 16 bytes, and no stride of zero.
bool uses_tensor_cores(Dtype dtype, int64_t dim, int64_t value_dim);

void attend(const Problem& problem, Scratch& scratch, Stream stream);

void differentiate(const Problem& problem, const Gradients& gradients, Scratch& scratch,
                   Stream stream);

}  // namespace kg::attention
