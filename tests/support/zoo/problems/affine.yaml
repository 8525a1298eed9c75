# The same reference as a spec, which promises other sizes, views, streams and the same bits twice.
version: 1
reference: affine.py
init: {dim: dim}
state:
  weight: {normal: {}}
  bias: {normal: {}}
inputs:
  x: {shape: [batch, dim], normal: {}}
jitter: {batch: 0.25, dim: 0.25}
domain: {views: true}
properties: {deterministic: true}
cases:
  small: {sizes: {batch: 32, dim: 64}}
