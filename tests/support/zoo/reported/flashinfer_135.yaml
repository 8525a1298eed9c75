version: 1
reference: flashinfer_135.py:reference
candidate: flashinfer_135.py:right
inputs:
  q: {shape: [heads, queries, dim], normal: {}}
  k: {shape: [heads, keys, dim], normal: {}}
  v: {shape: [heads, keys, dim], normal: {}}
jitter: {heads: 0.5, queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {heads: 4, queries: 16, keys: 512, dim: 32}}
