# yaml-language-server: $schema=schema.json
version: 1
reference: mean.py
candidate: ../kernels/mean/model.py
init: {dim: 1, divide: false}
inputs:
  # Positive, so that a value left out shows, and the terms do not cancel.
  x: {shape: [batch, length], uniform: {low: 0.5, high: 1.5}}
jitter: {batch: 0.25, length: 0.25}
domain:
  scales: {x: [-1, 0.01, 10]}
  views: true
  zero_rows: true
  outliers: true
  ties: true
  minus_inf: true
  nan: true
  empty_batch: true
  kept_gradients: true
  second_backward: true
  tiny_values: true
  plus_inf: true
  large_sizes: true
  wide_strides: true
tolerance:
  atol: 1e-6
  rtol: 1e-6
  dtypes: {bfloat16: {rtol: 4e-3}}  # one rounding
properties: {batch_invariant: batch}
baselines: [eager]
cases:
  odd: {sizes: {batch: 199, length: 1128}, differentiable: [x], benchmark: false}
  experts:
    sizes: {batch: 37, length: 8}
    dtype: bfloat16
    inputs:
      x: {shape: [batch, length, 264], uniform: {low: 0.5, high: 1.5}}
    benchmark: false
  empty: {sizes: {batch: 0, length: 8}, trials: 1, benchmark: false}

  small: &timed {sizes: {batch: 8, length: 4096}, trials: 2, needs_gpu: true}
  tall: {<<: *timed, sizes: {batch: 16384, length: 4096}}
