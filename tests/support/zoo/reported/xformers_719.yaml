version: 1
reference: xformers_719.py:reference
candidate: xformers_719.py:right
inputs:
  q: {shape: [batch, queries, dim], normal: {}}
  k: {shape: [batch, keys, dim], normal: {}}
  v: {shape: [batch, keys, dim], normal: {}}
jitter: {batch: 0.5, queries: 0.25, keys: 0.25}
properties: {differentiable: [q, k, v]}
cases:
  small: {sizes: {batch: 2, queries: 32, keys: 256, dim: 32}}
