version: 1
reference: vllm_20838.py:reference
candidate: vllm_20838.py:right
inputs:
  x: {shape: [batch, dim], normal: {}}
  weight: {shape: [dim, 4], normal: {}}
  states: {shape: [cached, dim, 3], normal: {}}
  slots: {shape: [batch], dtype: int32, randint: {high: cached, distinct: true}}
in_place: [states]
jitter: {batch: 0.25, dim: 0.25, cached: 0.25}
cases:
  small: {sizes: {batch: 8, dim: 64, cached: 32}}
