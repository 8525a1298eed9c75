# yaml-language-server: $schema=schema.json
version: 1
reference: layer_norm.py
candidate: ../kernels/layer_norm/model.py
init: {width: width, centred: false, eps: 1e-6}
state:
  weight: {normal: {}}
inputs:
  x: {shape: [batch, width], normal: {mean: 1, std: 2}}
jitter: {batch: 0.25, width: 0.25}
domain:
  scales: {x: [-1, 0.01, 100]}
  views: true
  zero_rows: true
  outliers: true
  large_offset: true
  large_values: true
  ties: true
  nan: true
  empty_batch: true
  kept_gradients: true
  second_backward: true
  tiny_values: true
  large_sizes: true
  wide_strides: true
tolerance:
  atol: 2e-6
  rtol: 2e-6
  dtypes: {bfloat16: {rtol: 4e-3}, float16: {rtol: 5e-4}}  # one rounding
  gradients: {atol: 1e-4, rtol: 1e-4}
properties: {batch_invariant: batch}
baselines: [eager]
cases:
  short: {sizes: {batch: 199, width: 13}, differentiable: [x, weight], benchmark: false}
  # Rows of few words, of one segment or of several, in whole words or not: each has its kernel.
  # The specs of the two norms share them out.
  paths:
    sizes: {batch: 19}
    matrix: {width: [128, 768, 1001, 2001, 5120, 5003], dtype: [float32, bfloat16, float16]}
    trials: 2
    benchmark: false
  million: {sizes: {batch: 3, width: 1100000}, trials: 2, benchmark: false}
  empty: {sizes: {batch: 0, width: 8}, trials: 1, benchmark: false}

  small: &timed {sizes: {batch: 8, width: 4096}, dtype: bfloat16, trials: 2, needs_gpu: true}
  tall: {<<: *timed, sizes: {batch: 32768, width: 4096}}
  heads: {<<: *timed, sizes: {batch: 1048576, width: 128}, suites: [nightly]}
  fp32_wide: {<<: *timed, sizes: {batch: 4096, width: 16384}, dtype: float32, suites: [nightly]}
