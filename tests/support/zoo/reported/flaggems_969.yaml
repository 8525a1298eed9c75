version: 1
reference: flaggems_969.py:reference
candidate: flaggems_969.py:right
inputs:
  a: {shape: [m, k], normal: {}}
  b: {shape: [k, n], normal: {}}
jitter: {m: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 32, n: 32, k: 128}}
