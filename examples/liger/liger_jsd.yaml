# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: divergences.py:jsd
candidate: liger_kernel.transformers.functional:liger_jsd
init: {beta: 0.3}
inputs:
  input: {shape: [tokens, vocab], python: log_probabilities}
  target: {shape: [tokens, vocab], python: log_probabilities}
  ignore_index: -100
  shift_labels: {shape: [tokens], python: "cross_entropy.py:targets"}
properties: {differentiable: [input]}
jitter: {tokens: 0.25}
trials: 2
domain: {views: {input: [strided, transposed], target: [strided, transposed]}}
tolerance:
  dtypes: {fp32: {atol: 1e-7, rtol: 1e-5}}  # the defaults would pass TF32, as the audit shows
  # The gradients are tiny, and cancel where the two distributions agree.
  gradients: {relative_rms: 1e-5, dtypes: {bf16: {relative_rms: 0.01}}}
work: {bytes: tokens * vocab * itemsize}  # ignored rows need not be read
baselines: [eager]
cases:
  small: {sizes: {tokens: 5, vocab: 41}, benchmark: false}
  odd:
    sizes: {tokens: 123, vocab: 5003}
    matrix: {"beta, dtype": [[0.0, fp32], [1.0, bf16]]}
    requires: cuda
    benchmark: false
  llama: {sizes: {tokens: 2048, vocab: 32000}, init: {beta: 0.5}, dtype: bf16, requires: cuda}
