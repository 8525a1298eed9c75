# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: divergences.py:tvd
candidate: liger_kernel.transformers.functional:liger_tvd
init: {reduction: {literal: batchmean}}
inputs:
  input: {shape: [tokens, vocab], python: probabilities}
  target: {shape: [tokens, vocab], python: probabilities}
  ignore_index: -100
  shift_labels: {shape: [tokens], python: "cross_entropy.py:targets"}
properties: {differentiable: [input]}
jitter: {tokens: 0.25}
trials: 2
domain: {views: {input: [strided, transposed], target: [strided, transposed]}}
tolerance: {atol: 1e-8, rtol: 1e-5}  # most values are far below the default atol
work: {bytes: tokens * vocab * itemsize}  # ignored rows need not be read
baselines: [eager]
cases:
  small: {sizes: {tokens: 5, vocab: 41}, benchmark: false}
  odd:
    sizes: {tokens: 123, vocab: 1271}
    matrix: {reduction: [mean, none]}
    requires: cuda
    benchmark: false
  bf16:
    sizes: {tokens: 123, vocab: 1271}
    dtype: bf16
    tolerance: {rtol: 1e-2}  # the loss is in float32, but each row is summed in bfloat16
    requires: cuda
    benchmark: false
  llama: {sizes: {tokens: 2048, vocab: 32000}, requires: cuda}
