version: 1
reference: llama_cpp_8311.py:reference
candidate: llama_cpp_8311.py:right
inputs:
  x: {shape: [tokens, k], normal: {}}
  weight: {shape: [n, k], normal: {}}
jitter: {tokens: 0.25, n: 0.25, k: 0.25}
domain: {multiple_of: {k: 32}}
cases:
  small: {sizes: {tokens: 16, n: 128, k: 256}}
