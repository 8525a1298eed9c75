# yaml-language-server: $schema=schema.json
version: 1
reference: dirichlet_multinomial.py
candidate: ../kernels/dirichlet_multinomial/model.py
init: {vocab_size: vocab}
state:
  log_alpha: {normal: {mean: 0, std: 1}}
inputs:
  counts: {shape: [batch, vocab], randint: {low: 0, high: 10}}
outputs: [log_likelihood]
jitter: {batch: 0.25, vocab: 0.25}
domain:
  views: true
  zero_rows: [counts]
  empty_batch: true
  kept_gradients: true
  second_backward: true
  some_gradients: true
  large_sizes: true
  wide_strides: true
tolerance: {atol: 5e-5, rtol: 5e-5, gradients: {atol: 1e-4, rtol: 1e-4}}
properties:
  deterministic: true
  differentiable: [log_alpha]
cases:
  small: {sizes: {batch: 512, vocab: 256}}
  tall: {sizes: {batch: 65536, vocab: 1024}, needs_gpu: true}
  wide: {sizes: {batch: 4096, vocab: 32768}, needs_gpu: true}
  # The formula itself, in float32, loses too many digits to pass the next two.
  sparse:
    sizes: {batch: 67, vocab: 5003}
    state: &any_alpha  # from 1e-4 to 1e4
      log_alpha: {uniform: {low: -9.22, high: 9.22}}
    inputs:
      counts: {shape: [batch, vocab], python: sparse_counts}
    differentiable: [log_alpha, counts]
    benchmark: false
  skewed:
    sizes: {batch: 1021, vocab: 13}
    state: *any_alpha
    inputs:
      counts: {shape: [batch, vocab], python: skewed_counts}
    differentiable: [log_alpha, counts]
    benchmark: false
  tiny_alpha:  # n / alpha is past float32's range
    sizes: {batch: 67, vocab: 300}
    state:
      log_alpha: {uniform: {low: -85, high: -60}}
    inputs:
      counts: {shape: [batch, vocab], python: skewed_counts}
    benchmark: false
  empty: {sizes: {batch: 0, vocab: 8}, trials: 1, benchmark: false}
  extreme:  # every row takes the float64 path
    sizes: {batch: 65536, vocab: 1024}
    state: *any_alpha
    needs_gpu: true
  count_gradients:
    sizes: {batch: 65536, vocab: 1024}
    differentiable: [log_alpha, counts]
    needs_gpu: true
    suites: [nightly]
  odd: {sizes: {batch: 2048, vocab: 50257}, needs_gpu: true, suites: [nightly]}
