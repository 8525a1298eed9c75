version: 1
reference: torchao_4271.py:reference
candidate: torchao_4271.py:right
dtype: bfloat16
inputs:
  x: {shape: [rows, cols], normal: {}}
jitter: {rows: 0.25, cols: 0.25}
domain: {multiple_of: {cols: 32}}
cases:
  small: {sizes: {rows: 32, cols: 128}}
