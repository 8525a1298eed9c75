version: 1
reference: llama_cpp_16540.py:reference
candidate: llama_cpp_16540.py:right
dtype: float16
inputs:
  q: {shape: [heads, queries, dim], uniform: {low: -1, high: 1}}
  k: {shape: [heads, keys, dim], uniform: {low: -1, high: 1}}
  v: {shape: [heads, keys, dim], uniform: {low: -1, high: 1}}
jitter: {heads: 0.5, queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {heads: 4, queries: 8, keys: 512, dim: 64}}
