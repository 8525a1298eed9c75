version: 1
reference: vllm_40827.py:reference
candidate: vllm_40827.py:right
dtype: float16
inputs:
  weight: {shape: [m, k], normal: {}}
  x: {shape: [1, k], normal: {}}
jitter: {m: 0.25, k: 0.25}
domain: {multiple_of: {m: 4, k: 8}}
cases:
  small: {sizes: {m: 32, k: 1024}}
