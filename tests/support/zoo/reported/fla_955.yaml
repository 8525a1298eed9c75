version: 1
reference: fla_955.py:reference
candidate: fla_955.py:right
inputs:
  x: {shape: [1, tokens, dim], normal: {}}
  weight: {shape: [dim, 4], normal: {}}
  cu_seqlens: {shape: [seqs + 1], offsets: {total: tokens}}
jitter: {seqs: 0.5, tokens: 0.25, dim: 0.25}
properties: {differentiable: [x, weight]}
cases:
  small: {sizes: {seqs: 3, tokens: 64, dim: 16}}
