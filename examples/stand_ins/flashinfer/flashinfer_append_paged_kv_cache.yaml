# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: flashinfer.page:append_paged_kv_cache
version: 1
reference: reference.py:append_paged_kv_cache
candidate: stand_in.py:append_paged_kv_cache
dtype: float16
inputs:  # they go by name, so each may follow those that it is drawn from
  append_key: {shape: [tokens, heads, dim], normal: {}}
  append_value: {shape: [tokens, heads, dim], normal: {}}
  paged_kv_cache: {shape: [2 * pages, 2, page_size, heads, dim], normal: {}}
  kv_indices: {shape: [pages], dtype: int32, randint: {high: 2 * pages, distinct: true}}
  kv_indptr: {shape: [requests + 1], offsets: {total: pages, shortest: 2}}
  kv_last_page_len: {shape: [requests], dtype: int32, randint: {low: 1, high: page_size + 1}}
  batch_indices: {shape: [tokens], python: requests_in_turn}
  positions: {shape: [tokens], python: last_positions}
in_place: [paged_kv_cache]
domain:
  views: {append_key: padded_outer, append_value: padded_outer}  # the halves of one projection
tolerance: {atol: 0, rtol: 0}  # a copy is exact
trials: 2
cases:
  small:
    sizes: {requests: 3, tokens: 4 * requests, pages: 8, page_size: 4, heads: 2, dim: 16}
    benchmark: false
