version: 1
reference: llama_cpp_23690.py:reference
candidate: llama_cpp_23690.py:right
inputs:
  x: {shape: [rows, dim], normal: {}}
jitter: {rows: 0.25}
cases:
  small: {sizes: {rows: 32, dim: 64}}
