version: 1
reference: fla_1082.py:reference
candidate: fla_1082.py:right
inputs:
  x: {shape: [rows, tokens], normal: {}}
jitter: {rows: 0.25, tokens: 0.25}
cases:
  small: {sizes: {rows: 16, tokens: 256}}
