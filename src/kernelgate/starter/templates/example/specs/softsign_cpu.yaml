# The same formula in a C++ loop, so that something runs on a machine without a GPU.
# Its pass says nothing about the CUDA kernel. Delete it, and its kernel, if you have no use for it.
version: 1
reference: softsign.py
candidate: ../kernels/softsign_cpu/model.py
device: cpu
inputs:
  x: {shape: [rows, cols], dtype: float32, normal: {mean: 0, std: 1}}
jitter: {rows: 0.25, cols: 0.25}
domain:
  views: true
  zero_rows: true
  outliers: true
  large_offset: true
  large_values: true
  tiny_values: true
  ties: true
  nan: true
  empty_batch: true
  large_sizes: true
  wide_strides: true
tolerance: {atol: 1e-6, rtol: 1e-5}
baselines: [eager]
min_speedup: 0.25
cases:
  small: {sizes: {rows: 100, cols: 250}}
