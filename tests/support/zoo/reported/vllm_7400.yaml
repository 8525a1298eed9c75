version: 1
reference: vllm_7400.py:reference
candidate: vllm_7400.py:right
inputs:
  x: {shape: [m, k], normal: {}}
  weight: {shape: [k, n], normal: {}}
jitter: {m: 0.25, n: 0.25}
domain: {multiple_of: {n: 64}}
cases:
  small: {sizes: {m: 16, n: 256, k: 128}}
