# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: rope.py:rope
candidate: liger_kernel.transformers.functional:liger_rope
inputs:
  q: {shape: [batch, heads, tokens, dim], python: projected}
  k: {shape: [batch, kv_heads, tokens, dim], python: projected}
  cos: {shape: [tables, tokens, rotated], python: cosines}
  sin: {shape: [tables, tokens, rotated], python: sines}
outputs: [rotated_q, rotated_k]
may_overwrite: [q, k]  # in this layout, they are rotated in place and returned
properties: {differentiable: [q, k]}
jitter: {tokens: 0.25}  # each value of another size is compiled anew
trials: 2
domain:
  views: {q: [transposed], k: [transposed]}
  kept_gradients: false  # the backward pass works in the output gradient, by design
tolerance: {allow_reference_error: true}  # two rounded 16-bit products may cancel
work:
  bytes: 2 * batch * (heads + kv_heads) * tokens * rotated * itemsize
  operations: 3 * batch * (heads + kv_heads) * tokens * rotated
baselines: [eager]
cases:
  small:
    sizes: {batch: 2, tables: 1, heads: 3, kv_heads: 1, tokens: 3, dim: 12, rotated: dim}
    benchmark: false
  partial:  # and each sequence has its own positions
    sizes: {batch: 2, tables: batch, heads: 3, kv_heads: 1, tokens: 3, dim: 16, rotated: 6}
    benchmark: false
  odd:
    sizes: {batch: 3, tables: batch, heads: 13, kv_heads: 5, tokens: 123, dim: 92, rotated: dim}
    matrix: {dtype: [fp16, bf16]}
    requires: cuda
    benchmark: false
  llama:
    sizes: {batch: 1, tables: 1, heads: 32, kv_heads: 8, tokens: 4096, dim: 128, rotated: dim}
    dtype: bf16
    requires: cuda
