# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: quack:cross_entropy
version: 1
reference: reference.py:cross_entropy
candidate: stand_in.py:cross_entropy
inputs:
  x: {shape: [rows, classes], normal: {std: 0.1}}
  target: {shape: [rows], python: some_ignored}
  weight: {shape: [classes], dtype: float32, uniform: {low: 0.1, high: 1.1}}
  reduction: {literal: none}
  inplace_backward: true
may_overwrite: [x]
jitter: {rows: 0.25}
properties: {differentiable: [x]}
tolerance: {atol: 5e-5, rtol: 1e-5}
trials: 2
cases:
  weighted: {sizes: &sizes {rows: 19, classes: 40}, benchmark: false}
  bfloat16:
    sizes: *sizes
    dtype: bfloat16
    inputs: {weight: null}
    tolerance: {outputs: {grad_x: {steps: 1}}}
    benchmark: false
  bad_reduction: {sizes: *sizes, inputs: {reduction: {literal: max}}, raises: ValueError}
