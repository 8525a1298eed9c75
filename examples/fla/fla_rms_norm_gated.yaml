# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_layers.py:rms_norm_gated
candidate: fla.modules.norm.fused_norm_gate:rms_norm_gated
inputs:
  x: {shape: [tokens, heads, dim], normal: {}}
  g: {shape: [tokens, heads, dim], normal: {}}
  weight: {shape: [dim], normal: {}}
  bias: null
  activation: {literal: swish}
  eps: 1e-6
jitter: {tokens: 0.25}
domain:
  views: {x: padded_outer, g: padded_outer}
  empty_batch: false  # its backward pass raises ZeroDivisionError
properties: {differentiable: [x, g, weight], deterministic: true}
tolerance:
  relative_rms: 1e-3  # the bound of the library's tests
  dtypes: {bfloat16: {relative_rms: 4e-3}}  # they have none for it; one rounding gives 1.7e-3
trials: 2
baselines: [eager]
work: {bytes: (3 * tokens * heads + 1) * dim * itemsize}
cases:
  small:
    sizes: {tokens: 9, heads: 2, dim: 50}
    tolerance: {relative_rms: 1e-5}  # the library's bound would pass TF32
    benchmark: false
  head: &checked
    sizes: {tokens: 500, heads: 16, dim: 128}
    dtype: bfloat16
    requires: cuda
    benchmark: false
  timed: {<<: *checked, sizes: {tokens: 16384, heads: 16, dim: 128}, benchmark: true}
  sweep:  # rows of over 512 have kernels of their own
    sizes: {tokens: 500, heads: 2}
    inputs:
      bias: {shape: [dim], normal: {}}
    differentiable: [x, g, weight, bias]
    matrix: {dim: [64, 1200], activation: [silu, sigmoid]}
    requires: cuda
    suites: [nightly]
    benchmark: false
