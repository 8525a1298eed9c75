version: 1
reference: openblas_5483.py:reference
candidate: openblas_5483.py:right
dtype: bfloat16
inputs:
  a: {shape: [m, k], uniform: {}}
  b: {shape: [k, n], uniform: {}}
  c: {shape: [m, n], uniform: {}}
  alpha: 1.0
  beta: 0.0
in_place: [c]
jitter: {m: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 32, n: 48, k: 64}}
