version: 1
reference: vllm_38479.py:reference
candidate: vllm_38479.py:right
inputs:
  x: {shape: [tokens, dim], normal: {}}
  bits: 2
jitter: {tokens: 0.25}
cases:
  small: {sizes: {tokens: 16, dim: 64}}
