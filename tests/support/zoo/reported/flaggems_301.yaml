version: 1
reference: flaggems_301.py:reference
candidate: flaggems_301.py:right
inputs:
  x: {shape: [rows, cols], normal: {}}
  dim: {value: [1]}
jitter: {rows: 0.25, cols: 0.25}
cases:
  rows: {sizes: {rows: 16, cols: 128}}
  both: {sizes: {rows: 16, cols: 64}, inputs: {dim: {value: [0, 1]}}}
