version: 1
reference: fla_1140.py:reference
candidate: fla_1140.py:right
inputs:
  x: {shape: [batch, tokens, dim], normal: {}}
  weight: {shape: [dim, 4], normal: {}}
  initial_state: {shape: [batch, dim, 4], normal: {}}
outputs: [y, final_state]
jitter: {batch: 0.5, tokens: 0.25, dim: 0.25}
properties: {differentiable: [x, weight, initial_state]}
cases:
  small: {sizes: {batch: 2, tokens: 64, dim: 32}}
