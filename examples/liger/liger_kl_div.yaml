# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: divergences.py:kl_div
candidate: liger_kernel.transformers.functional:liger_kl_div
init: {reduction: {literal: batchmean}, log_target: false}
inputs:
  log_q: {shape: [tokens, vocab], python: log_probabilities}
  p: {shape: [tokens, vocab], python: probabilities}
properties: {differentiable: [log_q]}
jitter: {tokens: 0.25}
trials: 2
domain: {views: {log_q: [strided, transposed], p: [strided, transposed]}}
tolerance: {atol: 1e-7, gradients: {atol: 1e-12}}  # most values are far below the default
work: {bytes: 2 * tokens * vocab * itemsize}
baselines: [eager]
cases:
  small: {sizes: {tokens: 5, vocab: 41}, benchmark: false}
  log_target:
    sizes: {tokens: 5, vocab: 41}
    init: {reduction: {literal: none}, log_target: true}
    inputs: {p: {shape: [tokens, vocab], python: log_probabilities}}
    benchmark: false
  odd:
    sizes: {tokens: 123, vocab: 1271}
    matrix: {"reduction, dtype": [[sum, fp32], [none, bf16]]}
    requires: cuda
    benchmark: false
  llama: {sizes: {tokens: 2048, vocab: 32000}, dtype: bf16, requires: cuda}
