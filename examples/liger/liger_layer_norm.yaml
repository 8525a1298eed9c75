# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: norms.py:layer_norm
candidate: liger_kernel.transformers.functional:liger_layer_norm
init: {eps: 1e-6}
inputs:
  x: {shape: [tokens, hidden], normal: {}}
  weight: {shape: [hidden], normal: {mean: 1, std: 0.5}}
  bias: {shape: [hidden], normal: {}}
properties: {differentiable: [x, weight, bias]}
jitter: {tokens: 0.25}
trials: 2
domain: {views: {x: [strided, transposed]}}
work: {bytes: (2 * tokens + 2) * hidden * itemsize, operations: 7 * tokens * hidden}
baselines: [eager]
cases:
  small: {sizes: {tokens: 5, hidden: 41}, benchmark: false}
  shifted:
    sizes: {tokens: 5, hidden: 41}
    inputs: {x: {shape: [tokens, hidden], normal: {mean: 30}}}
    benchmark: false
  odd:
    sizes: {tokens: 123, hidden: 1500}
    matrix: {dtype: [fp16, bf16]}
    requires: cuda
    benchmark: false
  wide: {sizes: {tokens: 4096, hidden: 4096}, dtype: bf16, requires: cuda}
