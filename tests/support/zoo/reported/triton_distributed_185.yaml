version: 1
reference: triton_distributed_185.py:reference
candidate: triton_distributed_185.py:right
inputs:
  a: {shape: [tokens, hidden], normal: {}}
  b: {shape: [tokens, hidden], normal: {}}
jitter: {tokens: 0.25, hidden: 0.25}
properties: {differentiable: [a, b]}
cases:
  small: {sizes: {tokens: 16, hidden: 128}}
