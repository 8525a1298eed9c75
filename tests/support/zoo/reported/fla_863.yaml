version: 1
reference: fla_863.py:reference
candidate: fla_863.py:right
inputs:
  k: {shape: [chunks, 16, dim_k], normal: {}}
  v: {shape: [chunks, 16, dim_v], normal: {}}
  beta: {shape: [chunks, 16], uniform: {}}
  a: {shape: [chunks, 16, 16], normal: {std: 0.25}}
  g: {shape: [chunks, 16], uniform: {low: -2, high: 0}}
outputs: [w, u]
jitter: {chunks: 0.5, dim_k: 0.25, dim_v: 0.25}
properties: {differentiable: [k, v, beta, g]}
cases:
  small: {sizes: {chunks: 4, dim_k: 32, dim_v: 32}}
