# yaml-language-server: $schema=schema.json
version: 1
reference: rms_norm_cpu.py
candidate: ../kernels/rms_norm_cpu/model.py
device: cpu
init: {dim: dim}
state:
  weight: {normal: {mean: 0, std: 1}}
inputs:
  x: {shape: [batch, dim], normal: {mean: 0, std: 1}}
jitter: {batch: 0.25, dim: 0.25}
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
  wide_strides: true
  large_sizes: true
tolerance: {atol: 1e-5, rtol: 1e-5}
properties: {deterministic: true, batch_invariant: batch}
cases:
  small: {sizes: {batch: 64, dim: 256}}
