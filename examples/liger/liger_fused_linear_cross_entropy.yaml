# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: cross_entropy.py:fused_linear_cross_entropy
candidate: liger_kernel.transformers.functional:liger_fused_linear_cross_entropy
init: {reduction: {literal: mean}}
inputs:
  input: {shape: [tokens, hidden], normal: {}}
  weight: {shape: [vocab, hidden], normal: {std: hidden ** -0.5}}
  ignore_index: -100
  target: {shape: [tokens], python: targets}
  bias: {shape: [vocab], normal: {}}
properties: {differentiable: [input, weight, bias]}
jitter: {tokens: 0.25}
trials: 2
domain:
  views: {input: [strided, transposed], weight: [transposed]}
  second_backward: false  # see ../findings/liger_second_backward.py
  some_gradients: false  # see ../findings/liger_frozen_input.py
tolerance:
  # In 16 bits, the weight's gradient is rounded again after each of up to 32 chunks of tokens.
  gradients: {relative_rms: 1e-5, dtypes: {bf16: {relative_rms: 0.02}}}
work:
  bytes: (tokens + vocab) * hidden * itemsize
  operations: 2 * tokens * hidden * vocab
baselines: [eager]
cases:
  small: {sizes: {tokens: 6, hidden: 13, vocab: 41}, benchmark: false}
  every_option:
    sizes: {tokens: 6, hidden: 13, vocab: 41}
    init: {reduction: {literal: none}, label_smoothing: 0.1, lse_square_scale: 0.01, softcap: 3.0}
    benchmark: false
  odd:
    sizes: {tokens: 188, hidden: 131, vocab: 1123}
    matrix: {reduction: [sum, none]}
    dtype: bf16
    tolerance: &rounded_logits {outputs: {output: {atol: 5e-3, rtol: 5e-3}}}
    requires: cuda
    benchmark: false
  tiny_llama: &timed
    sizes: {tokens: 2048, hidden: 2048, vocab: 32000}
    inputs: {bias: null}
    dtype: bf16
    tolerance: *rounded_logits
    requires: cuda
  llama: {<<: *timed, sizes: {tokens: 4096, hidden: 4096, vocab: 128256}, suites: [nightly]}
