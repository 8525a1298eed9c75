version: 1
reference: fla_1115.py:reference
candidate: fla_1115.py:right
inputs:
  q: {shape: [heads, tokens, dim], normal: {}}
  gate: {shape: [heads, tokens, dim], uniform: {low: -1, high: 0}}
  state: {shape: [heads, dim, dim], normal: {}}
jitter: {heads: 0.5, tokens: 0.25}
properties: {differentiable: [q, state]}
cases:
  small: {sizes: {heads: 4, tokens: 32, dim: 16}}
