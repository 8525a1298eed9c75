# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: flashinfer.rope:apply_rope_inplace
version: 1
reference: reference.py:rope_in_place
candidate: stand_in.py:apply_rope_inplace
dtype: float16
inputs:
  q: {shape: [tokens, 2 * kv_heads, dim], normal: {}}
  k: {shape: [tokens, kv_heads, dim], normal: {}}
  indptr: {shape: [requests + 1], offsets: {total: tokens}}
  offsets: {shape: [requests], dtype: int32, randint: {high: 100}}
  rotary_dim: dim
  interleave: true
in_place: [q, k]
jitter: {tokens: 0.25}
domain:
  views: {q: padded_outer, k: padded_outer}  # slices of a packed qkv
tolerance: {atol: 1e-3, rtol: 1e-3}
trials: 2
cases:
  small:
    sizes: {requests: 3, tokens: 11, kv_heads: 2, dim: 32}
    matrix: {"rotary_dim, interleave": [[dim, true], [dim // 2, false]]}
    benchmark: false
