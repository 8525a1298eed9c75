version: 1
reference: nnkernels_16.py:reference
candidate: nnkernels_16.py:right
inputs:
  q: {shape: [heads, queries, dim], normal: {}}
  k: {shape: [heads, keys, dim], normal: {}}
  v: {shape: [heads, keys, dim], normal: {}}
jitter: {heads: 0.5, queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {heads: 4, queries: 64, keys: 128, dim: 32}}
