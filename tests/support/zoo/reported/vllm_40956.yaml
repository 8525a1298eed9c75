version: 1
reference: vllm_40956.py:reference
candidate: vllm_40956.py:right
dtype: bfloat16
inputs:
  q: {shape: [chunks, 16, dim], normal: {}}
  v: {shape: [chunks, 16, dim], normal: {}}
  g: {shape: [chunks, 16, dim], dtype: float32, uniform: {low: -2, high: 0}}
  a: {shape: [chunks, 16, 16], normal: {std: 0.25}}
  h: {shape: [chunks, dim, dim], normal: {}}
jitter: {chunks: 0.5}
cases:
  small: {sizes: {chunks: 4, dim: 32}}
