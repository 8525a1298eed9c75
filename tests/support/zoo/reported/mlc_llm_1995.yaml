version: 1
reference: mlc_llm_1995.py:reference
candidate: mlc_llm_1995.py:right
inputs:
  q: {shape: [heads, queries, dim], normal: {}}
  k: {shape: [kv_heads, keys, dim], normal: {}}
  v: {shape: [kv_heads, keys, dim], normal: {}}
jitter: {queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {heads: 8, kv_heads: 2, queries: 16, keys: 64, dim: 32}}
