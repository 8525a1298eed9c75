# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_gated_delta_rule.py:gated_delta_rule
candidate: fla.ops.gated_delta_rule:fused_recurrent_gated_delta_rule
dtype: float16
init: {output_final_state: true, use_qk_l2norm_in_kernel: true}
inputs:
  q: {shape: [batch, tokens, heads, dim], normal: {}}
  k: {shape: [batch, tokens, heads, dim], normal: {}}
  v: {shape: [batch, tokens, group * heads, v_dim], normal: {}}
  g: {shape: [batch, tokens, group * heads], dtype: float32, uniform: {low: -0.1, high: 0}}
  beta: {shape: [batch, tokens, group * heads], uniform: {}}
  initial_state: {shape: [seqs, group * heads, dim, v_dim], dtype: float32, normal: {}}
  cu_seqlens: {shape: [seqs + 1], offsets: {total: tokens}}
outputs: [o, final_state]
jitter: {tokens: 0.25}
properties: {deterministic: true, cuda_graph: true}  # it has no backward pass
tolerance: {relative_rms: 0.002}  # the bound of the library's test
trials: 2
baselines: [eager]
work:
  bytes: 2 * heads * (batch * tokens * (dim + group * v_dim) * itemsize + 4 * seqs * group * dim * v_dim)
  operations: 6 * batch * tokens * group * heads * dim * v_dim
cases:
  small:
    sizes: {batch: 1, seqs: 2, tokens: 5, heads: 1, group: 2, dim: 12, v_dim: 8}
    jitter: {tokens: 0}
    tolerance: {relative_rms: 0.0005}  # the library's bound would pass three bits fewer
    benchmark: false
  packed:
    sizes: {batch: 1, seqs: 5, tokens: 300, heads: 4, group: 2, dim: 128, v_dim: 128}
    requires: cuda
    benchmark: false
  timed:  # a step of decoding: one token for each sequence
    sizes: {batch: 1, seqs: 64, tokens: 64, heads: 4, group: 2, dim: 128, v_dim: 128}
    jitter: {tokens: 0}
    requires: cuda
  dense:
    sizes: {batch: 2, seqs: batch, tokens: 500, heads: 3, group: 1}
    inputs: {cu_seqlens: null}
    matrix: {"dim, v_dim": [[60, 100], [64, 64]], dtype: [fp16, fp32]}
    requires: cuda
    suites: [nightly]
    benchmark: false
