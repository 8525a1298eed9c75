# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_attention.py:attention
candidate: fla.ops.attn:parallel_attn
dtype: float16
inputs:
  q: {shape: [batch, tokens, group * heads, dim], normal: {}}
  k: {shape: [batch, tokens, heads, dim], normal: {}}
  v: {shape: [batch, tokens, heads, dim], normal: {}}
  g: null
  sink_bias: null
  window_size: null
  cu_seqlens: {shape: [seqs + 1], offsets: {total: tokens}}
jitter: {tokens: 0.25}
domain:
  smallest: {tokens: 33}  # fewer tokens compile more kernels: see the case `short`
  large_offset: false  # see ../findings/fla_cancelling_gradients.py
  large_values: false  # see ../findings/fla_attention_large_scores.py
properties: {differentiable: [q, k, v]}
tolerance: {relative_rms: 0.005}  # the bound of the library's tests
trials: 2
baselines: [eager]
work:  # sequences of equal length need the fewest operations
  bytes: 2 * batch * tokens * (group + 1) * heads * dim * itemsize
  operations: 2 * (batch * tokens) ** 2 / seqs * group * heads * dim
cases:
  small:
    sizes: {batch: 1, seqs: 2, tokens: 33, heads: 1, group: 2, dim: 16}
    jitter: {tokens: 0}
    tolerance: {relative_rms: 0.001}  # the library's bound would pass three bits fewer
    benchmark: false
  packed: &checked
    sizes: {batch: 1, seqs: 5, tokens: 1000, heads: 2, group: 4, dim: 128}
    dtype: bfloat16
    requires: cuda
    benchmark: false
  timed:
    <<: *checked
    sizes: {batch: 1, seqs: 4, tokens: 4096, heads: 2, group: 4, dim: 128}
    jitter: {tokens: 0}
    benchmark: true
  window_and_sink: &nightly
    sizes: {batch: 1, seqs: 3, tokens: 1000, heads: 2, group: 2}
    inputs:
      sink_bias: {shape: [group * heads], dtype: float32, normal: {}}
    differentiable: [q, k, v, sink_bias]
    matrix: {window_size: [17, 200], dim: [64, 100]}
    requires: cuda
    suites: [nightly]
    benchmark: false
  dense_with_decay:
    <<: *nightly
    sizes: {batch: 3, seqs: batch, tokens: 500, heads: 2, group: 1}
    inputs:
      g: {shape: [batch, tokens, heads], uniform: {low: -0.1, high: 0}}
      cu_seqlens: null
    differentiable: [q, k, v, g]
    matrix: {dim: [60]}
  short:
    sizes: {batch: 1, seqs: 2, heads: 2, group: 1, dim: 64}
    matrix: {tokens: [15, 31]}
    jitter: {tokens: 0}
    requires: cuda
    suites: [nightly]
    benchmark: false
