version: 1
reference: fla_37.py:reference
candidate: fla_37.py:right
dtype: bfloat16
inputs:
  r: {shape: [heads, tokens, dim], normal: {}}
  state: {shape: [heads, dim, dim], normal: {}}
jitter: {heads: 0.5, tokens: 0.25}
properties: {differentiable: [r, state]}
cases:
  small: {sizes: {heads: 2, tokens: 1024, dim: 32}}
