# yaml-language-server: $schema=schema.json
version: 1
reference: mean.py
candidate: ../kernels/mean/model.py
init: {dim: 1}
inputs:
  # Not centred, so that a value left out or a wrong divisor shows.
  x: {shape: [batch, length], normal: {mean: 1}}
jitter: {batch: 0.25, length: 0.25}
domain:
  scales: {x: [-1, 0.01, 100]}
  views: true
  zero_rows: true
  outliers: true
  large_offset: true
  large_values: true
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
  atol: 5e-7
  rtol: 1e-6
  dtypes: {bfloat16: {rtol: 4e-3}, float16: {rtol: 5e-4}}  # one rounding
properties: {batch_invariant: batch}
rivals:
  batch_invariant_ops: rivals/thinking_machines.py:Mean
baselines: [eager, batch_invariant_ops]
cases:
  odd: {sizes: {batch: 199, length: 1128}, differentiable: [x], benchmark: false}
  columns:
    sizes: {batch: 24, length: 3001}
    dtype: bfloat16
    init: {dim: 0}
    inputs:
      x: {shape: [length, batch], normal: {mean: 1}}
    benchmark: false
  several:
    sizes: {batch: 9, length: 33}
    dtype: float16
    init: {dim: [0, 2, 3], keepdim: true}
    inputs:
      x: {shape: [5, batch, length, 7], normal: {mean: 1}, transposed: true}
    benchmark: false
  few_columns:
    sizes: {batch: 5, length: 9001}
    matrix: {dtype: [float32, bfloat16, float16]}
    inputs:
      x: {shape: [batch, length, 3], normal: {mean: 1}}
    trials: 2
    benchmark: false
  empty: {sizes: {batch: 0, length: 8}, trials: 1, benchmark: false}

  small: &timed {sizes: {batch: 8, length: 4096}, trials: 2, needs_gpu: true}
  tall: {<<: *timed, sizes: {batch: 16384, length: 4096}}
  middle:
    <<: *timed
    sizes: {batch: 64, length: 4096, inner: 256}
    inputs:
      x: {shape: [batch, length, inner], normal: {mean: 1}}
  long: {<<: *timed, sizes: {batch: 16, length: 4194304}}

  # These launch the kernels that no case above does.
  rows_fp16: &rest {<<: *timed, sizes: {batch: 24, length: 1128}, dtype: float16, benchmark: false}
  columns_fp16:
    <<: *rest
    init: {dim: 0}
    inputs:
      x: {shape: [length, batch], normal: {mean: 1}}
  odd_long: &odd_long
    sizes: {batch: 24, length: 3001}
    matrix: {dtype: [float32, bfloat16, float16]}
    trials: 2
    needs_gpu: true
    benchmark: false
  odd_columns:
    <<: *odd_long
    sizes: {batch: 5}
    matrix: {dtype: [float32, bfloat16, float16], length: [11, 77], inner: [3, 131]}
    inputs:
      x: {shape: [batch, length, inner], normal: {mean: 1}}
