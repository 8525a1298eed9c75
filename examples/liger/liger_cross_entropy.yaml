# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: cross_entropy.py:cross_entropy
candidate: liger_kernel.transformers.functional:liger_cross_entropy
init: {reduction: {literal: mean}}
inputs:
  input: {shape: [tokens, vocab], normal: {}}
  ignore_index: -100
  target: {shape: [tokens], python: often_right}
  weight: null
may_overwrite: [input]  # the forward pass stores their gradient in them
properties: {differentiable: [input]}
jitter: {tokens: 0.25}
trials: 2
# Not `strided` or `transposed`: see ../findings/liger_cross_entropy_transposed.py.
domain: {views: {input: padded_rows}}
tolerance: {gradients: {atol: 1e-8}}  # the library's own: most are near 1 / (tokens * vocab)
work: {bytes: 0.75 * tokens * vocab * itemsize}  # ignored rows need not be read
baselines: [eager]
cases:
  small: {sizes: {tokens: 6, vocab: 41}, jitter: {vocab: 0.25}, benchmark: false}
  every_option:
    sizes: {tokens: 6, vocab: 41}
    inputs: {ignore_index: -7, weight: {shape: [vocab], uniform: {low: 0.5, high: 2}}}
    init:
      label_smoothing: 0.1
      lse_square_scale: 0.01
      softcap: 3.0
      return_z_loss: true
      return_token_accuracy: true
      return_predicted_tokens: true
    benchmark: false
  two_blocks:  # without -inf: see ../findings/liger_masked_first_block.py
    sizes: {tokens: 123, vocab: 50257}
    matrix: {"reduction, dtype": [[sum, fp32], [none, bf16]]}
    requires: cuda
    benchmark: false
  bad_target:
    sizes: {tokens: 6, vocab: 41}
    inputs: {target: {shape: [tokens], dtype: int64, constant: vocab}}
    raises: AssertionError
  llama: {sizes: {tokens: 2048, vocab: 32000}, dtype: bf16, requires: cuda}
