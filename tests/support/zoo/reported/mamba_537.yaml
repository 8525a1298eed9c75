version: 1
reference: mamba_537.py:reference
candidate: mamba_537.py:right
inputs:
  cb: {shape: [chunks, 64, 64], normal: {}}
  x: {shape: [chunks, 64, dim], normal: {}}
  da: {shape: [chunks, 64], uniform: {low: -0.25, high: 0}}
jitter: {chunks: 0.5, dim: 0.25}
properties: {differentiable: [cb, x, da]}
cases:
  small: {sizes: {chunks: 2, dim: 16}}
