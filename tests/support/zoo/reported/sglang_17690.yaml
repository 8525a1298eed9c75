version: 1
reference: sglang_17690.py:reference
candidate: sglang_17690.py:right
dtype: bfloat16
inputs:
  a: {shape: [m, k], normal: {}}
  b: {shape: [k, n], normal: {}}
  bias: {shape: [n], normal: {}}
jitter: {m: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 16, n: 32, k: 64}}
