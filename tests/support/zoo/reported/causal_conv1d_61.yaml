version: 1
reference: causal_conv1d_61.py:reference
candidate: causal_conv1d_61.py:right
dtype: float16
inputs:
  x: {shape: [batch, dim, tokens], normal: {}}
  weight: {shape: [dim, 4], normal: {}}
  bias: {shape: [dim], normal: {}}
jitter: {batch: 0.5, dim: 0.25, tokens: 0.25}
properties: {differentiable: [x, weight, bias]}
cases:
  small: {sizes: {batch: 2, dim: 16, tokens: 64}}
  no_bias: {sizes: {batch: 2, dim: 16, tokens: 32}, inputs: {bias: null}}
