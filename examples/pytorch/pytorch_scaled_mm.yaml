# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: references.py:scaled_mm
candidate: torch:_scaled_mm
requires: sm89
init: {out_dtype: {dtype: bfloat16}}  # a built-in operator takes its inputs by position
inputs:
  a: {shape: [m, k], dtype: float8_e4m3fn, normal: {}}
  b: {shape: [k, n], dtype: float8_e4m3fn, normal: {}, transposed: true}
  scale_a: {shape: [], dtype: float32, uniform: {low: 0.5, high: 2}}
  scale_b: {shape: [], dtype: float32, uniform: {low: 0.01, high: 0.1}}
  bias: null
properties: {cuda_graph: true, same_strides: true}
jitter: {m: 0.25, n: 0.25, k: 0.25}
trials: 2
domain: {multiple_of: {n: 16, k: 16}}
# Rounding to bfloat16 alone gives 0.0017, and float8 tensor cores sum in less than float32.
tolerance: {relative_rms: 0.004}
work: {bytes: m * k + k * n + 2 * m * n, operations: 2 * m * n * k}
baselines: [eager]
cases:
  small: {sizes: {m: 37, n: 48, k: 80}, benchmark: false}
  bias:
    sizes: {m: 199, n: 272, k: 528}
    inputs:
      a: {shape: [m, k], dtype: float8_e5m2, normal: {}}
      bias: {shape: [n], dtype: bfloat16, normal: {}}
    benchmark: false
  row_scales:
    sizes: {m: 199, n: 272, k: 528}
    inputs:
      scale_a: {shape: [m, 1], dtype: float32, uniform: {low: 0.5, high: 2}}
      scale_b: {shape: [1, n], dtype: float32, uniform: {low: 0.01, high: 0.1}}
    benchmark: false
  unaligned: {sizes: {m: 37, n: 48, k: 40}, raises: [RuntimeError, ValueError]}
  square: {sizes: {m: 4096, n: 4096, k: 4096}}
