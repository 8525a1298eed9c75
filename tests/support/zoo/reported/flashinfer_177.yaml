version: 1
reference: flashinfer_177.py:reference
candidate: flashinfer_177.py:right
inputs:
  q: {shape: [batch, 1, dim], normal: {}}
  k: {shape: [batch, keys, dim], normal: {}}
  v: {shape: [batch, keys, dim], normal: {}}
jitter: {batch: 0.5, keys: 0.25}
cases:
  small: {sizes: {batch: 4, keys: 64, dim: 32}}
