version: 1
reference: pytorch_180154.py:reference
candidate: pytorch_180154.py:right
inputs:
  x: {shape: [rows, cols], normal: {}}
jitter: {rows: 0.25, cols: 0.25}
properties: {differentiable: [x]}
cases:
  small: {sizes: {rows: 8, cols: 128}}
