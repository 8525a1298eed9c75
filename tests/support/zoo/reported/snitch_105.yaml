version: 1
reference: snitch_105.py:reference
candidate: snitch_105.py:right
inputs:
  a: {shape: [m, k], normal: {}}
  b: {shape: [n, k], normal: {}}
  transb: true
jitter: {m: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 32, n: 48, k: 64}}
