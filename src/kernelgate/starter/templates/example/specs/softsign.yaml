# The CUDA kernel. Without a GPU it is compiled, and shown as skipped.
version: 1
reference: softsign.py
candidate: ../kernels/softsign/model.py
device: cuda
inputs:
  x: {shape: [rows, cols], dtype: float32, normal: {mean: 0, std: 1}}
jitter: {rows: 0.25, cols: 0.25}  # each trial draws its sizes within 25% of the case's
domain:  # what the kernel promises. Without a key, a fault there is only a warning
  views: true  # x may be strided or misaligned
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
baselines: [eager]  # add `compile` to time torch.compile too
min_speedup: 0.5  # a floor, against eager PyTorch; `compare` finds the small slowdowns
cases:
  small: {sizes: {rows: 100, cols: 250}, benchmark: false}
  large: {sizes: {rows: 4096, cols: 4096}, needs_gpu: true}
