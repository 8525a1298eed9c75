# yaml-language-server: $schema=../../specs/schema.json
version: 1
# Keys have as many heads as queries: PyTorch 2.13 needs an option for fewer, which 2.11 lacks.
reference: references.py:varlen_attention
candidate: torch.nn.attention.varlen:varlen_attn
requires: sm80
init: {window_size: [-1, 0]}  # causal
inputs:
  query: {shape: [tokens, heads, dim], normal: {}}
  key: {shape: [tokens, heads, dim], normal: {}}
  value: {shape: [tokens, heads, dim], normal: {}}
  cu_seq_q: {shape: [seqs + 1], offsets: {total: tokens}}
  cu_seq_k: {shape: [seqs + 1], python: same_offsets}
  max_q: {value: tokens - seqs + 1}  # the longest that a sequence can be
  max_k: {value: tokens - seqs + 1}
dtype: bf16
properties: {differentiable: [query, key, value], cuda_graph: true}
jitter: {tokens: 0.25}
trials: 2
domain:
  smallest: {tokens: 32}
  views: {query: padded_outer, key: padded_outer, value: padded_outer}  # parts of a fused qkv
# The weights and the result are each rounded, and in the backward pass the scores' gradient too.
tolerance: {relative_rms: 0.01, dtypes: {fp16: {relative_rms: 0.002}}}
work:  # the causal half of two products, which is least for sequences of equal length
  bytes: 4 * tokens * heads * dim * itemsize
  operations: 2 * tokens * tokens / seqs * heads * dim
baselines: [eager]
cases:
  small: {sizes: {tokens: 83, seqs: 3, heads: 2, dim: 64}, benchmark: false}
  window:
    sizes: {tokens: 615, seqs: 4, heads: 3, dim: 40}
    init: {window_size: [37, 0]}
    dtype: fp16
    benchmark: false
  cross:  # each sequence has another number of keys than of queries
    sizes: {tokens: 615, seqs: 4, heads: 3, dim: 128}
    init: {window_size: [-1, -1]}
    inputs: {cu_seq_k: {shape: [seqs + 1], offsets: {total: tokens}}}
    benchmark: false
  packed: {sizes: {tokens: 8192, seqs: 16, heads: 16, dim: 128}}
