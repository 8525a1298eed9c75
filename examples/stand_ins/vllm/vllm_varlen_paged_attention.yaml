# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: vllm.vllm_flash_attn:flash_attn_varlen_func
version: 1
reference: reference.py:paged_attention
candidate: stand_in.py:flash_attn_varlen_func
dtype: bfloat16
inputs:
  q: {shape: [tokens, 2 * kv_heads, dim], normal: {}}
  k: {shape: [blocks, 16, kv_heads, dim], normal: {}}
  v: {shape: [blocks, 16, kv_heads, dim], normal: {}}
  cu_seqlens_q: {shape: [seqs + 1], offsets: {total: tokens}}
  max_seqlen_q: tokens
  max_seqlen_k: tokens + 20
  seqused_k: {shape: [seqs], python: cached_lengths}
  block_table: {shape: [seqs, "cdiv(tokens + 20, 16)"], dtype: int32, randint: {high: blocks}}
  softmax_scale: dim ** -0.5
  causal: true
  window_size: [-1, -1]
  softcap: 0
  fa_version: 3
jitter: {tokens: 0.25}
domain:
  scales: {q: [4], k: [], v: [128]}
tolerance: {atol: 1.5e-2, rtol: 1e-2}
trials: 2
cases:
  small:
    sizes: &sizes {seqs: 3, tokens: 9, blocks: 6, kv_heads: 2, dim: 40}
    matrix: {"window_size, softcap": [[[-1, -1], 0], [[7, 0], 50.0]]}
    benchmark: false
  float8:
    sizes: {<<: *sizes, dim: 64}
    inputs:
      q: {shape: [tokens, 2 * kv_heads, dim], dtype: float8_e4m3fn, normal: {}}
      k: {shape: [blocks, 16, kv_heads, dim], dtype: float8_e4m3fn, normal: {}}
      v: {shape: [blocks, 16, kv_heads, dim], dtype: float8_e4m3fn, normal: {}}
    tolerance: {atol: 0.15, rtol: 0.15}
    benchmark: false
