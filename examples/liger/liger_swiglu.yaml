# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: activations.py:swiglu
candidate: liger_kernel.transformers.functional:liger_swiglu
inputs:
  a: {shape: [tokens, width], normal: {}}
  b: {shape: [tokens, width], normal: {}}
may_overwrite: [a, b]  # the backward pass stores their gradients in them
properties: {differentiable: [a, b], cuda_graph: true}
jitter: {tokens: 0.25}  # not the width: each one is compiled anew
trials: 2
domain: {views: {a: [strided, transposed], b: [strided, transposed]}}
work: {bytes: 3 * tokens * width * itemsize, operations: 5 * tokens * width}
baselines: [eager]
cases:
  small: {sizes: {tokens: 5, width: 41}, benchmark: false}
  odd:
    sizes: {tokens: 123, width: 431}
    matrix: {dtype: [fp16, bf16]}
    requires: cuda
    benchmark: false
  llama: {sizes: {tokens: 2048, width: 14336}, dtype: bf16, requires: cuda}
