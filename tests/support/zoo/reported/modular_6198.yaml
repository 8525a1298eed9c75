version: 1
reference: modular_6198.py:reference
candidate: modular_6198.py:right
dtype: bfloat16
inputs:
  q: {shape: [heads, queries, 32], normal: {}}
  k: {shape: [heads, keys, 32], normal: {}}
  v: {shape: [heads, keys, 32], normal: {}}
  sinks: {shape: [heads], normal: {}}
jitter: {heads: 0.5, queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {heads: 4, queries: 16, keys: 64}}
