# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_layers.py:l2norm
candidate: fla.modules.norm.l2norm:l2norm
inputs:
  x: {shape: [tokens, heads, dim], normal: {}}
  eps: 1e-6
jitter: {tokens: 0.25}
domain: {views: true}
properties: {differentiable: [x], deterministic: true, cuda_graph: true}
tolerance: {relative_rms: 0.005}  # the bound of the library's test
trials: 2
baselines: [eager]
work: {bytes: 2 * tokens * heads * dim * itemsize}
cases:
  small:
    sizes: {tokens: 5, heads: 2, dim: 60}
    tolerance: {relative_rms: 1e-5}  # the library's bound would pass TF32
    benchmark: false
  head: &checked
    sizes: {tokens: 500, heads: 16, dim: 128}
    dtype: bfloat16
    requires: cuda
    benchmark: false
  timed: {<<: *checked, sizes: {tokens: 16384, heads: 16, dim: 128}, benchmark: true}
  sweep:  # rows of over 512 have kernels of their own
    sizes: {heads: 2}
    matrix: {tokens: [1024, 16384], dim: [100, 512, 2048], dtype: [fp16, bf16]}
    requires: cuda
    suites: [nightly]
