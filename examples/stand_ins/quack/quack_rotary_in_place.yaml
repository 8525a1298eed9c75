# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: quack.rotary:apply_rotary_emb
version: 1
reference: reference.py:rotary
candidate: stand_in.py:apply_rotary_emb
inputs:
  x: {shape: [batch, length, heads, dim], normal: {}}
  cos: {shape: [2 * length, half], uniform: {low: -1, high: 1}}
  sin: {shape: [2 * length, half], uniform: {low: -1, high: 1}}
  interleaved: false
  inplace: true
  seqlen_offsets: {shape: [batch], dtype: int32, randint: {high: length + 1}}
may_overwrite: [x]
jitter: {length: 0.25}
domain:
  kept_gradients: false  # the backward pass works in the output gradient, by design
  gradient_views: false  # so that gradient must not be expanded
  views: {x: padded_rows}
properties: {differentiable: [x]}
tolerance: {atol: 1e-2, rtol: 1e-3}
trials: 2
cases:
  small:
    sizes: {batch: 2, length: 5, heads: 2, dim: 32}
    matrix: {"half, interleaved": [[16, false], [8, true]]}
    dtype: bfloat16
    benchmark: false
