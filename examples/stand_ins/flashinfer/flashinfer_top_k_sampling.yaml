# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: flashinfer.sampling:top_k_sampling_from_probs
version: 1
reference: reference.py:top_k_sampling
candidate: stand_in.py:top_k_sampling_from_probs
inputs:
  probs: {shape: [batch, vocab], python: distributions}
  top_k: 10
# The library's two tests: each token is among the top k, and the frequencies follow `probs`.
properties:
  stochastic: {replay: among_top_k, uniforms: quantiles}
trials: 1
cases:
  small: {sizes: {batch: 989, vocab: 37}, benchmark: false}
