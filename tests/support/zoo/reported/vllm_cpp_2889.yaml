version: 1
reference: vllm_cpp_2889.py:reference
candidate: vllm_cpp_2889.py:right
dtype: bfloat16
inputs:
  x: {shape: [tokens, k], normal: {}}
  weight: {shape: [m, k], normal: {std: 0.1}}
jitter: {tokens: 0.5, m: 0.25, k: 0.25}
domain: {multiple_of: {k: 8}}
cases:
  small: {sizes: {tokens: 2, m: 128, k: 256}}
