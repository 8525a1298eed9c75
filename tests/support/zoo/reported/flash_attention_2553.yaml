version: 1
reference: flash_attention_2553.py:reference
candidate: flash_attention_2553.py:right
dtype: float16
inputs:
  q: {shape: [heads, queries, 64], normal: {}}
  k: {shape: [heads, keys, 64], normal: {}}
  v: {shape: [heads, keys, 64], normal: {}}
jitter: {heads: 0.5, queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {heads: 2, queries: 32, keys: 32}}
