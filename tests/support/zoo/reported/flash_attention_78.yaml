version: 1
reference: flash_attention_78.py:reference
candidate: flash_attention_78.py:right
inputs:
  q: {shape: [batch, queries, dim], normal: {}}
  kv: {shape: [batch, keys, 2, dim], normal: {}}
jitter: {batch: 0.5, queries: 0.25, keys: 0.25}
properties: {differentiable: [q, kv]}
cases:
  small: {sizes: {batch: 2, queries: 32, keys: 64, dim: 32}}
