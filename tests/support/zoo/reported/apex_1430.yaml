version: 1
reference: apex_1430.py:reference
candidate: apex_1430.py:right
dtype: float16
inputs:
  x: {shape: [heads, queries, keys], normal: {}}
  mask: {shape: [heads, queries, keys], dtype: bool, randint: {high: 2}}
  scale: 0.5
jitter: {heads: 0.5, queries: 0.25, keys: 0.25}
properties: {differentiable: [x]}
cases:
  small: {sizes: {heads: 2, queries: 16, keys: 64}}
