# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: flashinfer.decode:BatchDecodeWithPagedKVCacheWrapper
version: 1
reference: reference.py:batch_decode
candidate: stand_in.py:BatchDecodeWithPagedKVCacheWrapper
setup: plan_decode  # only `run` is timed
dtype: float16
inputs:
  q: {shape: [requests, heads, dim], normal: {}}
  paged_kv_cache: {shape: [pages, 2, page_size, kv_heads, dim], normal: {}}
  indptr: {shape: [requests + 1], offsets: {total: pages}}
  indices: {shape: [pages], dtype: int32, randint: {high: pages, distinct: true}}
  last_page_len: {shape: [requests], dtype: int32, randint: {low: 1, high: page_size + 1}}
  return_lse: true
outputs: [out, lse]
jitter: {requests: 0.5, pages: 0.25}
domain:
  scales: {q: [0.01, 4], paged_kv_cache: [4]}
tolerance: {atol: 1e-3, rtol: 1e-3, outputs: {lse: {atol: 1e-3, rtol: 1e-4}}}
trials: 2
baselines: [eager]
cases:
  half:
    sizes: &sizes {requests: 3, pages: 8, page_size: 8, heads: 4, kv_heads: 2, dim: 32}
  float8_cache:
    sizes: *sizes
    inputs:
      paged_kv_cache: {shape: [pages, 2, page_size, kv_heads, dim], dtype: float8_e4m3fn, normal: {}}
    benchmark: false
