version: 1
reference: sglang_24261.py:reference
candidate: sglang_24261.py:right
dtype: bfloat16
inputs:
  x: {shape: [batch, dim, tokens], normal: {}}
  weight: {shape: [dim, 4], normal: {}}
  conv_states: {shape: [batch, dim, 3], normal: {}}
  has_initial_state: {shape: [batch], dtype: bool, randint: {high: 2}}
jitter: {batch: 0.5, dim: 0.25, tokens: 0.25}
cases:
  small: {sizes: {batch: 4, dim: 32, tokens: 32}}
