version: 1
reference: llm_awq_8.py:reference
candidate: llm_awq_8.py:right
dtype: float16
inputs:
  x: {shape: [m, k], normal: {}}
  weight: {shape: [k, n], normal: {std: 0.1}}
jitter: {m: 0.25, n: 0.5, k: 0.5}
domain: {multiple_of: {n: 128, k: 128}}
cases:
  small: {sizes: {m: 32, n: 256, k: 256}}
