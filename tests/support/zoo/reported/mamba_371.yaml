version: 1
reference: mamba_371.py:reference
candidate: mamba_371.py:right
inputs:
  u: {shape: [batch, dim, tokens], normal: {}}
  delta: {shape: [batch, dim, tokens], uniform: {high: 0.5}}
  a: {shape: [dim, 8], uniform: {low: -0.5, high: 0}}
  b: {shape: [batch, 8, tokens], normal: {}}
  c: {shape: [batch, 8, tokens], normal: {}}
outputs: [y, last_state]
jitter: {batch: 0.5, dim: 0.25, tokens: 0.25}
properties: {differentiable: [u, delta, a, b, c]}
cases:
  small: {sizes: {batch: 2, dim: 4, tokens: 16}}
