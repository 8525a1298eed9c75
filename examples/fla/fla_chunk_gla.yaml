# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_gla.py:gla
candidate: fla.ops.gla:chunk_gla
requires: cuda  # Triton's interpreter makes a loop's index an int, which lacks `.to`
dtype: float16
init: {output_final_state: true, state_v_first: false}
inputs:
  q: {shape: [batch, tokens, heads, dim], normal: {}}
  k: {shape: [batch, tokens, heads, dim], normal: {}}
  v: {shape: [batch, tokens, heads, v_dim], normal: {}}
  g: {shape: [batch, tokens, heads, dim], uniform: {low: -0.1, high: 0}}  # the state outlives a chunk
  initial_state: {shape: [seqs, heads, dim, v_dim], dtype: float32, normal: {}}
  cu_seqlens: {shape: [seqs + 1], offsets: {total: tokens, shortest: 0}}
outputs: [o, final_state]
jitter: {tokens: 0.25}
domain:
  smallest: {tokens: 33}  # fewer tokens compile and tune every kernel again: see the case `short`
  nan: false  # see ../findings/fla_nan_in_a_chunk.py
  outliers: false  # see ../findings/fla_cancelling_gradients.py
properties: {differentiable: [q, k, v, g, initial_state]}
tolerance:  # the bounds of the library's tests
  relative_rms: 0.005
  outputs: {o: {relative_rms: 0.004}}
trials: 2
baselines: [eager]
work:
  bytes: batch * tokens * heads * (3 * dim + 2 * v_dim) * itemsize + 8 * seqs * heads * dim * v_dim
  operations: 4 * batch * tokens * heads * dim * v_dim
cases:
  small:
    sizes: {batch: 1, seqs: 2, tokens: 100, heads: 1, dim: 64, v_dim: 64}
    tolerance: {relative_rms: 0.0015}  # the library's bounds would pass three bits fewer
    benchmark: false
  packed: &checked
    sizes: {batch: 1, seqs: 5, tokens: 1000, heads: 8, dim: 128, v_dim: 128}
    dtype: bfloat16
    requires: cuda
    benchmark: false
  timed:
    <<: *checked
    sizes: {batch: 1, seqs: 4, tokens: 4096, heads: 8, dim: 128, v_dim: 128}
    jitter: {tokens: 0}
    benchmark: true
  sweep: &nightly
    sizes: {batch: 1, seqs: 5, tokens: 1000, heads: 4}
    matrix: {"dim, v_dim": [[60, 100], [128, 64], [320, 320]]}
    requires: cuda
    suites: [nightly]
    benchmark: false
  short:
    <<: *nightly
    sizes: {batch: 1, seqs: 2, heads: 4, dim: 64, v_dim: 64}
    matrix: {tokens: [15, 31]}
    jitter: {tokens: 0}
  dense:
    <<: *nightly
    sizes: {batch: 2, seqs: batch, tokens: 1024, heads: 4, dim: 64, v_dim: 64}
    inputs:
      g: {shape: [batch, tokens, heads, dim], uniform: {low: -5, high: 0}}
      cu_seqlens: null
    matrix: {state_v_first: [false, true]}
  not_flattened:
    sizes: {batch: 2, seqs: 2, tokens: 33, heads: 1, dim: 16, v_dim: 16}
    raises: ValueError
