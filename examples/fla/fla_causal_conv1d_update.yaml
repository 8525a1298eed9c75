# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_layers.py:conv_update
candidate: fla.modules.causal_conv1d:causal_conv1d_update
inputs:
  x: {shape: [seqs, 1, dim], normal: {}}
  cache: {shape: [seqs, dim, width], normal: {}}
  residual: {shape: [seqs, 1, dim], normal: {}}
  weight: {shape: [dim, width], normal: {}}
  bias: {shape: [dim], normal: {}}
  activation: {literal: silu}
in_place: [cache]
jitter: {seqs: 0.25}
domain:
  # Not `cache`: a view of it is never updated. See ../findings/fla_strided_conv_cache.py.
  views: {x: [strided, padded_outer]}
properties: {cuda_graph: true}
tolerance:
  dtypes:
    float32: {relative_rms: 1e-3}  # the bound of the library's tests
    float16: {relative_rms: 1e-3}
    bfloat16: {relative_rms: 4e-3}  # they have none for this dtype; one rounding gives 1.7e-3
  outputs: {cache: {steps: 0}}  # its values are only moved
trials: 2
baselines: [eager]
work: {bytes: (seqs * (2 * width + 2) + width + 1) * dim * itemsize}
cases:
  small:
    sizes: {seqs: 3, dim: 12, width: 3}
    tolerance: {outputs: {output: {relative_rms: 1e-5}}}  # the library's bound would pass TF32
    benchmark: false
  decode: &checked
    sizes: {seqs: 19, dim: 4096, width: 4}
    dtype: bfloat16
    requires: cuda
    benchmark: false
  timed: {<<: *checked, sizes: {seqs: 256, dim: 4096, width: 4}, jitter: {seqs: 0}, benchmark: true}
  packed:
    sizes: {seqs: 5, dim: 1000}
    inputs:
      x: {shape: [1, seqs, dim], normal: {}}
      residual: null
      bias: null
      activation: null
    matrix: {width: [2, 3, 4], dtype: [fp16, fp32]}
    requires: cuda
    suites: [nightly]
    benchmark: false
