version: 1
reference: dfdx_588.py:reference
candidate: dfdx_588.py:right
inputs:
  x: {shape: [rows, cols], normal: {}}
  index: {shape: [rows, picks], dtype: int64, randint: {high: cols}}
jitter: {rows: 0.25, cols: 0.25, picks: 0.25}
cases:
  small: {sizes: {rows: 16, cols: 64, picks: 8}}
