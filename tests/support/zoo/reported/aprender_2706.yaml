version: 1
reference: aprender_2706.py:reference
candidate: aprender_2706.py:right
inputs:
  q: {shape: [heads, 32], normal: {}}
  k: {shape: [heads, keys, 32], normal: {}}
  v: {shape: [heads, keys, 32], normal: {}}
jitter: {heads: 0.5, keys: 0.25}
cases:
  small: {sizes: {heads: 4, keys: 32}}
