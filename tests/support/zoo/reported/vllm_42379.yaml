version: 1
reference: vllm_42379.py:reference
candidate: vllm_42379.py:right
dtype: bfloat16
inputs:
  x: {shape: [rows, dim], normal: {}}
  weight: {shape: [dim], normal: {}}
  eps: 1e-6
jitter: {rows: 0.25, dim: 0.25}
cases:
  small: {sizes: {rows: 16, dim: 256}}
