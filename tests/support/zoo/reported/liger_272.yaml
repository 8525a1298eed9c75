version: 1
reference: liger_272.py:reference
candidate: liger_272.py:right
inputs:
  logits: {shape: [rows, vocab], normal: {}}
  target: {shape: [rows], dtype: int64, randint: {high: vocab}}
jitter: {rows: 0.25, vocab: 0.25}
properties: {differentiable: [logits]}
cases:
  small: {sizes: {rows: 16, vocab: 256}}
