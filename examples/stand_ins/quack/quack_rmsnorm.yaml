# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: quack:rmsnorm
version: 1
reference: reference.py:rmsnorm
candidate: stand_in.py:rmsnorm
inputs:
  x: {shape: [rows, dim], normal: {}}
  weight: {shape: [dim], dtype: float32, normal: {}}
  eps: 1e-6
jitter: {rows: 0.25}
properties: {differentiable: [x, weight]}
tolerance:
  atol: 1e-4
  rtol: 1e-3
  # With the library's rtol in float32 too, `audit` finds that TF32 values would pass.
  dtypes: {bfloat16: {atol: 1e-1}, float32: {rtol: 1e-4}}
  outputs: {grad_weight: {atol: 5e-6 * sqrt(rows)}}
trials: 2
cases:
  small: {sizes: {rows: 7, dim: 40}, matrix: {dtype: [bf16, fp32]}, benchmark: false}
  no_weight: {sizes: {rows: 7, dim: 40}, inputs: {weight: null}, benchmark: false}
