# yaml-language-server: $schema=schema.json
version: 1
reference: grouped_matmul.py
candidate: ../kernels/matmul/model.py:GroupedModelNew
inputs:
  a: {shape: [m, k], normal: {}}
  b: {shape: [groups, k, n], python: matmul.py:weights}
  ends: {shape: [groups], dtype: int32, python: group_ends}
jitter: {m: 0.25, n: 0.25, k: 0.25}
domain:
  views: true
  zero_rows: true
  outliers: true
  large_values: true
  nan: true
  empty_batch: true
  kept_gradients: true
  second_backward: true
  some_gradients: true
  tiny_values: true
  large_sizes: true
  wide_strides: true
tolerance:
  atol: 5e-5
  rtol: 1e-5
  dtypes: {bfloat16: {atol: 1e-3, rtol: 4e-3}, float16: {atol: 2e-4, rtol: 5e-4}}  # one rounding
baselines: [eager]
cases:
  odd: &checked
    sizes: {groups: 5, m: 199, n: 264, k: 333}
    differentiable: [a, b]
    benchmark: false
  odd_bf16: {<<: *checked, dtype: bfloat16}
  odd_fp16: {<<: *checked, dtype: float16}
  large_tiles:
    sizes: {groups: 2, m: 4096, n: 2048, k: 520}
    matrix: {dtype: [bf16, fp16]}
    trials: 1
    needs_gpu: true
    benchmark: false

  experts:
    sizes: {groups: 32, m: 8192, n: 1536, k: 2048}
    dtype: bfloat16
    trials: 2
    needs_gpu: true
