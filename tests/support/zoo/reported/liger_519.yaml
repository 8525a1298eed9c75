version: 1
reference: liger_519.py:reference
candidate: liger_519.py:right
inputs:
  x: {shape: [rows, hidden], normal: {}}
  weight: {shape: [hidden], normal: {mean: 1, std: 0.1}}
  bias: {shape: [hidden], normal: {}}
  eps: 1e-6
jitter: {rows: 0.25, hidden: 0.25}
properties: {differentiable: [x, weight, bias]}
cases:
  small: {sizes: {rows: 16, hidden: 128}}
