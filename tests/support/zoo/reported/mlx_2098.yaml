version: 1
reference: mlx_2098.py:reference
candidate: mlx_2098.py:right
inputs:
  x: {shape: [rows, cols], uniform: {low: 0, high: 4}}
jitter: {rows: 0.25, cols: 0.25}
cases:
  small: {sizes: {rows: 16, cols: 64}}
  half: {sizes: {rows: 16, cols: 64}, dtype: float16}
