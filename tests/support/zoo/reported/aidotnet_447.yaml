version: 1
reference: aidotnet_447.py:reference
candidate: aidotnet_447.py:right
inputs:
  a: {shape: [m, k], normal: {}}
  b: {shape: [k, n], normal: {}}
jitter: {m: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 32, n: 32, k: 64}}
