version: 1
reference: fla_18.py:reference
candidate: fla_18.py:right
inputs:
  r: {shape: [heads, tokens, dim], normal: {}}
  k: {shape: [heads, tokens, dim], normal: {}}
  v: {shape: [heads, tokens, dim], normal: {}}
  w: {shape: [heads, tokens, dim], uniform: {low: -2, high: 0}}
  u: {shape: [heads, dim], normal: {}}
  initial_state: {value: null}
outputs: [o, final_state]
jitter: {heads: 0.5, tokens: 0.25}
properties: {differentiable: [r, k, v, w, u]}
cases:
  small: {sizes: {heads: 2, tokens: 16, dim: 32}}
  with_state:
    sizes: {heads: 2, tokens: 8, dim: 32}
    inputs: {initial_state: {shape: [heads, dim, dim], normal: {}}}
