version: 1
reference: flash_attention_2777.py:reference
candidate: flash_attention_2777.py:right
dtype: float16
inputs:
  q: {shape: [heads, queries, 32], normal: {}}
  k: {shape: [heads, keys, 32], normal: {}}
  v: {shape: [heads, keys, 32], normal: {}}
jitter: {heads: 0.5, queries: 0.25, keys: 0.25}
properties: {differentiable: [q, k, v]}
cases:
  small: {sizes: {heads: 4, queries: 64, keys: 64}}
