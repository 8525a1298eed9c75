# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_gated_delta_rule.py:gated_delta_rule
candidate: fla.ops.gated_delta_rule:chunk_gated_delta_rule
requires: cuda  # Triton's interpreter makes a loop's index an int, which lacks `.to`
dtype: float16
init: {output_final_state: true, use_qk_l2norm_in_kernel: true}
inputs:
  q: {shape: [batch, tokens, heads, dim], normal: {}}
  k: {shape: [batch, tokens, heads, dim], normal: {}}
  v: {shape: [batch, tokens, group * heads, v_dim], normal: {}}
  g: {shape: [batch, tokens, group * heads], uniform: {low: -0.1, high: 0}}
  beta: {shape: [batch, tokens, group * heads], uniform: {}}
  initial_state: {shape: [seqs, group * heads, dim, v_dim], dtype: float32, normal: {}}
  cu_seqlens: {shape: [seqs + 1], offsets: {total: tokens}}
outputs: [o, final_state]
jitter: {tokens: 0.25}
domain: {nan: false}  # see ../findings/fla_nan_in_a_chunk.py
properties: {differentiable: [q, k, v, g, beta, initial_state]}
tolerance:  # the bounds of the library's test of variable lengths
  relative_rms: 0.005
  gradients: {relative_rms: 0.007}
  outputs:
    grad_k: {relative_rms: 0.008}
    grad_g: {relative_rms: 0.015}
    grad_beta: {relative_rms: 0.015}
trials: 2
baselines: [eager]
work:
  bytes: 2 * heads * (batch * tokens * (dim + group * v_dim) * itemsize + 4 * seqs * group * dim * v_dim)
  operations: 6 * batch * tokens * group * heads * dim * v_dim
cases:
  small:
    sizes: {batch: 1, seqs: 2, tokens: 100, heads: 1, group: 1, dim: 64, v_dim: 64}
    tolerance:  # the library's bounds would pass three bits fewer
      outputs:
        o: &tight {relative_rms: 0.0015}
        final_state: *tight
        grad_initial_state: *tight
    benchmark: false
  packed: &checked
    sizes: {batch: 1, seqs: 5, tokens: 1000, heads: 4, group: 2, dim: 128, v_dim: 128}
    dtype: bfloat16
    requires: cuda
    benchmark: false
  timed:
    <<: *checked
    sizes: {batch: 1, seqs: 4, tokens: 4096, heads: 4, group: 2, dim: 128, v_dim: 128}
    jitter: {tokens: 0}
    benchmark: true
  sweep:
    sizes: {batch: 1, seqs: 5, tokens: 1000, heads: 3}
    matrix: {"dim, v_dim, group": [[60, 100, 1], [64, 64, 4]]}
    requires: cuda
    suites: [nightly]
    benchmark: false
  dense:
    sizes: {batch: 2, seqs: batch, tokens: 500, heads: 4, group: 1, dim: 64, v_dim: 64}
    init: {use_qk_l2norm_in_kernel: false}
    inputs:
      k: {shape: [batch, tokens, heads, dim], python: unit_rows}
      g: {shape: [batch, tokens, heads], dtype: float32, uniform: {low: -5, high: 0}}
      cu_seqlens: null
    requires: cuda
    suites: [nightly]
    benchmark: false
