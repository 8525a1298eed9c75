# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: quack:softmax
version: 1
reference: reference.py:softmax
candidate: stand_in.py:softmax
inputs:
  x: {shape: [rows, dim], normal: {std: 0.1}}
jitter: {rows: 0.25}
properties: {differentiable: [x]}
tolerance:
  dtypes: {float16: {atol: 1e-3, rtol: 1e-3}, float32: {atol: 1e-4, rtol: 1e-4}}
trials: 2
cases:
  small: {sizes: {rows: 7, dim: 40}, matrix: {dtype: [fp16, fp32]}, benchmark: false}
