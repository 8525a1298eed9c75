version: 1
reference: realizar_32.py:reference
candidate: realizar_32.py:right
inputs:
  q: {shape: [heads, tokens, dim], normal: {}}
  k: {shape: [heads, tokens, dim], normal: {}}
  v: {shape: [heads, tokens, dim], normal: {}}
jitter: {heads: 0.5, tokens: 0.25}
cases:
  small: {sizes: {heads: 4, tokens: 32, dim: 64}}
