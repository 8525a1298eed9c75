version: 1
reference: mamba_431.py:reference
candidate: mamba_431.py:right
inputs:
  x: {shape: [heads, tokens, 16], normal: {}}
  dt: {shape: [heads, tokens], uniform: {low: 0.001, high: 0.1}}
  a: {shape: [heads], uniform: {low: -4, high: -1}}
  b: {shape: [heads, tokens, 8], normal: {}}
  c: {shape: [heads, tokens, 8], normal: {}}
jitter: {heads: 0.5, tokens: 0.25}
properties: {differentiable: [x, dt, a, b, c]}
cases:
  small: {sizes: {heads: 2, tokens: 32}}
