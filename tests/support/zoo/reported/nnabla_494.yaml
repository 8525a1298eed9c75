version: 1
reference: nnabla_494.py:reference
candidate: nnabla_494.py:right
inputs:
  x: {shape: [rows, cols], normal: {}}
  k: 10
jitter: {rows: 0.25, cols: 0.25}
domain: {smallest: {cols: 10}}
cases:
  small: {sizes: {rows: 8, cols: 1000}}
