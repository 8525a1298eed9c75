# yaml-language-server: $schema=schema.json
version: 1
reference: log_softmax.py
candidate: ../kernels/log_softmax/model.py
inputs:
  x: {shape: [batch, width], normal: {std: 3}}
jitter: {batch: 0.25, width: 0.25}
domain:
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
  large_sizes: true
  wide_strides: true
tolerance:
  atol: 2e-6
  rtol: 2e-6
  dtypes: {bfloat16: {rtol: 4e-3}, float16: {rtol: 5e-4}}  # one rounding
  gradients: {atol: 1e-4, rtol: 1e-4}
properties: {batch_invariant: batch}
rivals:
  batch_invariant_ops: rivals/thinking_machines.py:LogSoftmax
baselines: [eager, batch_invariant_ops]
cases:
  short: {sizes: {batch: 199, width: 13}, differentiable: [x], benchmark: false}
  single: {sizes: {batch: 7, width: 1}, trials: 1, benchmark: false}
  masked: &masked
    sizes: {batch: 19, width: 50257}
    inputs:
      x: {shape: [batch, width], python: masked}
    trials: 2
    benchmark: false
  masked_fp16: {<<: *masked, sizes: {batch: 67, width: 1128}, dtype: float16}
  million: {<<: *masked, sizes: {batch: 3, width: 1000000}}
  softmax:
    sizes: {batch: 67, width: 3001}
    init: {logarithm: false}
    differentiable: [x]
    benchmark: false
  widened:
    sizes: {batch: 19, width: 5000}
    dtype: bfloat16
    init: {widen: true}
    trials: 2
    benchmark: false
  middle: &middle
    sizes: {batch: 9, width: 77, inner: 5}
    init: {dim: 1}
    inputs:
      x: {shape: [batch, width, inner], normal: {std: 3}}
    differentiable: [x]
    benchmark: false
  middle_long:
    <<: *middle
    sizes: {batch: 3, width: 3001, inner: 45}
    matrix: {dtype: [bfloat16, float16]}
    differentiable: []
    trials: 2
  empty: {sizes: {batch: 0, width: 8}, trials: 1, benchmark: false}

  fp32_small: &fp32 {sizes: {batch: 8, width: 4096}, trials: 2, needs_gpu: true}
  fp32_few: {<<: *fp32, sizes: {batch: 8, width: 131072}}
  fp32_tall: {<<: *fp32, sizes: {batch: 65536, width: 1024}}
  fp32_wide: {<<: *fp32, sizes: {batch: 4096, width: 32768}, suites: [nightly]}
  fp32_vocab: {<<: *fp32, sizes: {batch: 2048, width: 131072}, suites: [nightly]}
  bf16_small: &bf16 {<<: *fp32, dtype: bfloat16}
  bf16_few: {<<: *bf16, sizes: {batch: 8, width: 131072}}
  bf16_tall: {<<: *bf16, sizes: {batch: 65536, width: 1024}, suites: [nightly]}
  bf16_wide: {<<: *bf16, sizes: {batch: 4096, width: 32768}}
  bf16_vocab: {<<: *bf16, sizes: {batch: 2048, width: 131072}, suites: [nightly]}

  # These launch the kernels that no case above does.
  fp16_even: &rest {<<: *fp32, sizes: {batch: 19, width: 1000}, dtype: float16, benchmark: false}
  fp16_odd: {<<: *rest, sizes: {batch: 19, width: 1001}}
  bf16_odd: {<<: *rest, sizes: {batch: 19, width: 1001}, dtype: bfloat16}
  widened_fp16: {<<: *rest, init: {widen: true}}
  widened_fp16_short: &short {<<: *rest, sizes: {batch: 19, width: 96}, init: {widen: true}}
  widened_bf16_short: {<<: *short, dtype: bfloat16}
  odd_long: &odd_long
    sizes: {batch: 19, width: 3001}
    matrix: {dtype: [bfloat16, float16]}
    trials: 2
    needs_gpu: true
    benchmark: false
  long_views:  # the probes of views would shorten a size that is jittered
    <<: *odd_long
    matrix: {dtype: [float32, bfloat16, float16]}
    inputs:
      x: {shape: [batch, 3001], normal: {std: 3}}
  any_axis:
    <<: *middle
    sizes: {batch: 3, width: 77}
    matrix: {dtype: [float32, bfloat16, float16], inner: [3, 131]}
    differentiable: []
    trials: 2
    needs_gpu: true
  any_axis_long:
    <<: *middle
    sizes: {batch: 3, width: 3001}
    matrix: {inner: [3, 45]}
    differentiable: []
    trials: 2
    needs_gpu: true
  tiny:
    sizes: {batch: 5003}
    matrix: {dtype: [float32, bfloat16, float16], width: [2, 4]}
    trials: 1
    needs_gpu: true
    benchmark: false
