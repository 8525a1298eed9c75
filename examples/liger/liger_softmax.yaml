# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: activations.py:softmax
candidate: liger_kernel.transformers.functional:liger_softmax
inputs:
  x: {shape: [rows, width], normal: {}}
properties: {differentiable: [x]}
jitter: {rows: 0.25}
trials: 2
domain: {views: {x: [strided, transposed]}}
tolerance:
  atol: 1e-7  # most values are far below the default
  gradients: {relative_rms: 1e-5, dtypes: {bf16: {relative_rms: 0.01}}}  # a few roundings
work: {bytes: 2 * rows * width * itemsize, operations: 4 * rows * width}
baselines: [eager]
cases:
  small: {sizes: {rows: 5, width: 41}, jitter: {width: 0.25}, benchmark: false}
  masked:
    sizes: {rows: 5, width: 41}
    inputs: {x: {shape: [rows, width], python: masked}}
    benchmark: false
  odd: &odd
    sizes: {rows: 21, width: 1023}
    matrix: {dtype: [fp32, bf16]}
    requires: cuda
    benchmark: false
  two_blocks:  # without -inf: see ../findings/liger_masked_first_block.py
    {<<: *odd, sizes: {rows: 3, width: 70001}, suites: [nightly]}
  wide: {sizes: {rows: 4096, width: 4096}, dtype: bf16, requires: cuda}
