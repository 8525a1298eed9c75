# yaml-language-server: $schema=schema.json
version: 1
reference: attention.py
candidate: ../kernels/attention/model.py
inputs:
  q: {shape: [batch, heads, queries, dim], normal: {}}
  k: {shape: [batch, kv_heads, keys, dim], normal: {}}
  v: {shape: [batch, kv_heads, keys, dim], normal: {}}
  mask: {shape: [batch, 1, 1, keys], dtype: bool, python: left_padded}
  query_offsets: {value: null}
  key_offsets: {value: null}
  key_lengths: {value: null}
  page_table: {value: null}
jitter: {batch: 0.25, queries: 0.25}
trials: 2
domain:
  views: [q, k, v]
  scales: {q: [-1, 0.01, 4], k: [-1, 0.01, 4], v: [-1, 0.01, 100]}
  zero_rows: true
  empty_batch: true
  kept_gradients: true
  large_sizes: true
  wide_strides: true
  nan: false  # a hidden key's NaN reaches only the rows that visit its block
  minus_inf: false
  large_offset: false  # in 16 bits, the gradients then cancel against the rounded output
tolerance:
  # In 16 bits, the weights are rounded and so is the result.
  relative_rms: 2e-6
  dtypes: {bfloat16: {relative_rms: 4e-3}, float16: {relative_rms: 5e-4}}
  gradients:
    relative_rms: 1e-5
    dtypes: {bfloat16: {relative_rms: 1e-2}, float16: {relative_rms: 1.5e-3}}
properties:
  batch_invariant: batch
  padding_invariant: {size: [queries, keys], fill: {mask: false}}
  chunk_invariant: {size: queries, history: keys}
rivals:
  cudnn: rivals/fused_attention.py:Cudnn
  flash_attention_2: rivals/fused_attention.py:Flash
baselines: [cudnn, flash_attention_2]
work:
  bytes: 2 * batch * dim * (heads * queries + kv_heads * keys) * itemsize
  operations: 2 * batch * heads * dim * queries * (2 * keys - queries + 1)
cases:
  small: &checked
    sizes: {batch: 3, heads: 4, kv_heads: 2, queries: 45, keys: queries + 22, dim: 20}
    differentiable: [q, k, v]
    benchmark: false
  window:
    <<: *checked
    init: {window: 17}
    inputs:
      mask: {shape: [batch, 1, 1, keys], dtype: bool, python: with_holes}
  both_ways: {<<: *checked, init: {causal: false}, chunk_invariant: false}
  heads: &long
    <<: *checked
    sizes: {batch: 2, heads: 6, kv_heads: 2, queries: 199, keys: queries + 1128}
    matrix: {dim: [64, 128, 256], dtype: [bfloat16, float16]}
    needs_gpu: true
  few_queries:
    <<: *long
    sizes: {batch: 2, heads: 4, kv_heads: 2, queries: 2, keys: queries + 2100}
    differentiable: []
  packed: &ragged
    sizes: {batch: 5, heads: 4, kv_heads: 2, queries: 333, dim: 64}
    dtype: bfloat16
    inputs:
      q: {shape: [queries, heads, dim], normal: {}}
      k: {shape: [queries, kv_heads, dim], normal: {}}
      v: {shape: [queries, kv_heads, dim], normal: {}}
      mask: null
      query_offsets: {shape: [batch + 1], offsets: {total: queries}}
      key_offsets: {shape: [batch + 1], dtype: int32, python: same_offsets}
    differentiable: [q, k, v]
    batch_invariant: false
    padding_invariant: false
    chunk_invariant: false
    benchmark: false
  paged:
    <<: *ragged
    sizes: {batch: 3, heads: 8, kv_heads: 2, queries: 2, pages: 99, dim: 128}
    inputs:
      k: {shape: [pages, kv_heads, 16, dim], normal: {}}
      v: {shape: [pages, kv_heads, 16, dim], normal: {}}
      mask: null
      key_lengths: {shape: [batch], dtype: int32, randint: {low: 2, high: 1281}}
      page_table: {shape: [batch, 80], dtype: int32, randint: {high: pages}}
    differentiable: []

  prefill_1k: &timed
    sizes: {batch: 16, heads: 32, kv_heads: 8, queries: 1024, keys: queries, dim: 128}
    dtype: bfloat16
    inputs: {mask: null}
    differentiable: [q, k, v]
    batch_invariant: false
    padding_invariant: false
    trials: 1
    needs_gpu: true
  prefill_4k:
    <<: *timed
    sizes: {batch: 1, heads: 32, kv_heads: 8, queries: 4096, keys: queries, dim: 128}
    suites: [nightly]
  prefill_16k:
    <<: *timed
    sizes: {batch: 1, heads: 32, kv_heads: 8, queries: 16384, keys: queries, dim: 128}
    differentiable: []
    suites: [nightly]
  decode:
    <<: *timed
    sizes: {heads: 32, kv_heads: 8, queries: 1, dim: 128}
    matrix: {"batch, keys": [[1, 1024], [1, 32768], [64, 4096]]}
    jitter: {keys: 0.25}
    differentiable: []
    chunk_invariant: false
