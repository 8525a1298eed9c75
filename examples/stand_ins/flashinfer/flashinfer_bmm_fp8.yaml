# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: flashinfer:bmm_fp8
version: 1
reference: reference.py:bmm_fp8
candidate: stand_in.py:bmm_fp8
inputs:
  A: {shape: [batch, m, k], dtype: float8_e4m3fn, normal: {std: 100}}
  B: {shape: [batch, k, n], dtype: float8_e4m3fn, normal: {std: 100}, transposed: true}
  A_scale: {shape: [], uniform: {low: 0.005, high: 0.02}}
  B_scale: {shape: [], uniform: {low: 0.005, high: 0.02}}
  dtype: {value: {dtype: bfloat16}}
jitter: {m: 0.25, k: 0.25}
domain: {multiple_of: {k: 16}}
# The library asks for a cosine over 0.99 with the product of the unquantised matrices, which is a
# `relative_rms` of 0.14. This truth starts from the quantised ones, so the bound can be much lower.
tolerance: {relative_rms: 0.005, dtypes: {float16: {relative_rms: 0.0008}}}
trials: 2
cases:
  small: {sizes: {batch: 2, m: 7, n: 16, k: 64}, benchmark: false}
  e5m2:
    sizes: {batch: 1, m: 7, n: 16, k: 64}
    inputs:
      A: {shape: [batch, m, k], dtype: float8_e5m2, normal: {std: 100}}
      dtype: {value: {dtype: float16}}
    benchmark: false
