version: 1
reference: vllm_47303.py:reference
candidate: vllm_47303.py:right
dtype: bfloat16
inputs:
  x: {shape: [m, k], normal: {}}
  codes: {shape: [n, k], dtype: uint8, randint: {high: 16}}
  scales: {shape: [n, k // 32], dtype: uint8, randint: {low: 120, high: 126}}
jitter: {m: 0.25, n: 0.25, k: 0.25}
domain: {multiple_of: {k: 32}}
cases:
  small: {sizes: {m: 16, n: 32, k: 256}}
