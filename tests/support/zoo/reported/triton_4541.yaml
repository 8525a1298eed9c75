version: 1
reference: triton_4541.py:reference
candidate: triton_4541.py:right
dtype: float16
inputs:
  q: {shape: [heads, tokens, 32], normal: {std: 0.5}}
  k: {shape: [heads, tokens, 32], normal: {std: 0.5}}
  v: {shape: [heads, tokens, 32], normal: {std: 0.5}}
  causal: {value: true}
  scale: 0.5
jitter: {heads: 0.5, tokens: 0.25}
properties: {differentiable: [q, k, v]}
cases:
  small: {sizes: {heads: 2, tokens: 64}}
