# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: norms.py:fused_add_rms_norm
candidate: liger_kernel.transformers.functional:liger_fused_add_rms_norm
init: {eps: 1e-6, offset: 0.0, casting_mode: {literal: llama}}
inputs:
  x: {shape: [tokens, hidden], normal: {}}
  residual: {shape: [tokens, hidden], normal: {}}
  weight: {shape: [hidden], normal: {mean: 1, std: 0.5}}
outputs: [normed, total]
properties: {differentiable: [x, residual, weight]}
jitter: {tokens: 0.25}
trials: 2
domain:
  views: {x: [strided, transposed], residual: [strided, transposed]}
  kept_gradients: false  # the backward pass works in the output gradient, by design
tolerance: {allow_reference_error: true}  # the sum is rounded before it is normalised
work: {bytes: (4 * tokens + 1) * hidden * itemsize, operations: 5 * tokens * hidden}
baselines: [eager]
cases:
  small: {sizes: {tokens: 5, hidden: 41}, benchmark: false}
  odd:
    sizes: {tokens: 123, hidden: 1123}
    matrix: {"casting_mode, offset, dtype": [[llama, 0.0, fp16], [gemma, 1.0, bf16]]}
    requires: cuda
    benchmark: false
  llama: {sizes: {tokens: 4096, hidden: 4096}, dtype: bf16, requires: cuda}
