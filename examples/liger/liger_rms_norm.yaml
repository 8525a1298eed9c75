# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: norms.py:rms_norm
candidate: liger_kernel.transformers.functional:liger_rms_norm
init: {eps: 1e-6, offset: 0.0, casting_mode: {literal: llama}}
inputs:
  x: {shape: [tokens, hidden], normal: {}}
  weight: {shape: [hidden], normal: {mean: 1, std: 0.5}}
properties: {differentiable: [x, weight]}
jitter: {tokens: 0.25}
trials: 2
domain:
  views: {x: [strided, transposed]}
  kept_gradients: false  # the backward pass works in the output gradient, by design
tolerance: {allow_reference_error: true}  # the weight's gradient sums rounded 16-bit products
work: {bytes: (2 * tokens + 1) * hidden * itemsize, operations: 4 * tokens * hidden}
baselines: [eager]
cases:
  small: {sizes: {tokens: 5, hidden: 41}, jitter: {hidden: 0.25}, benchmark: false}
  no_weight: {sizes: {tokens: 5, hidden: 41}, inputs: {weight: null}, benchmark: false}
  odd: &odd
    sizes: {tokens: 615, hidden: 1123}
    matrix: {"casting_mode, offset, dtype": [[llama, 0.0, fp16], [gemma, 1.0, bf16]]}
    requires: cuda
    benchmark: false
  many_short_rows:  # from 32,768 rows of up to 256 columns, other kernels run
    {<<: *odd, sizes: {tokens: 33001, hidden: 123}, matrix: {dtype: [bf16]}}
  llama: &llama {sizes: {tokens: 4096, hidden: 4096}, dtype: bf16, requires: cuda}
  sweep:
    <<: *llama
    sizes: {hidden: 4096}
    matrix: {tokens: [256, 1024, 4096, 16384, 32768]}
    suites: [nightly]
