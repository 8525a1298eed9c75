# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: flashinfer.activation:silu_and_mul
version: 1
reference: reference.py:silu_and_mul
candidate: stand_in.py:silu_and_mul
dtype: float16
inputs:
  input: {shape: [batch, tokens, 2 * dim], normal: {}}
jitter: {tokens: 0.25, dim: 0.25}
domain:
  multiple_of: {dim: 8}
  scales: {input: [0.01, 16]}  # at 128 the product overflows float16
tolerance: {atol: 1e-3, rtol: 1e-3}
trials: 2
cases:
  small: {sizes: {batch: 2, tokens: 5, dim: 64}, benchmark: false}
  odd_row: {sizes: {batch: 2, tokens: 5, dim: 3}, raises: ValueError}
