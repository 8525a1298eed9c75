version: 1
reference: sglang_21558.py:reference
candidate: sglang_21558.py:right
inputs:
  q: {shape: [batch, dim], normal: {}}
  k: {shape: [batch, dim], normal: {}}
  v: {shape: [batch, dim], normal: {}}
  states: {shape: [cached, dim, dim], normal: {}}
  slots: {shape: [batch], dtype: int32, randint: {high: cached, distinct: true}}
in_place: [states]
jitter: {batch: 0.25, cached: 0.25}
cases:
  small: {sizes: {batch: 8, dim: 16, cached: 32}}
