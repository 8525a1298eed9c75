# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: vllm._custom_ops:reshape_and_cache_flash
version: 1
reference: reference.py:reshape_and_cache
candidate: stand_in.py:reshape_and_cache_flash
dtype: bfloat16
inputs:
  key: {shape: [tokens, heads, dim], normal: {}}
  value: {shape: [tokens, heads, dim], normal: {}}
  key_cache: {shape: [blocks, 8, heads, dim], normal: {}}
  value_cache: {shape: [blocks, 8, heads, dim], normal: {}}
  slot_mapping: {shape: [tokens], dtype: int64, randint: {high: 8 * blocks, distinct: true}}
  kv_cache_dtype: {literal: auto}
  k_scale: {shape: [], dtype: float32, uniform: {low: 0.02, high: 0.1}}
  v_scale: {shape: [], dtype: float32, uniform: {low: 0.02, high: 0.1}}
in_place: [key_cache, value_cache]
judge: same_when_dequantised
jitter: {tokens: 0.25}
domain:  # key and value are slices of a packed qkv, and the caches are the halves of one tensor
  views: {key: padded_outer, value: padded_outer, key_cache: padded_outer, value_cache: padded_outer}
  scales: {key: [], value: []}  # a caller chooses k_scale and v_scale to suit them
tolerance: {atol: 0, rtol: 0}  # a copy is exact
trials: 2
cases:
  copy: {sizes: &sizes {tokens: 11, blocks: 5, heads: 2, dim: 16}, benchmark: false}
  float8:
    sizes: *sizes
    inputs:
      key_cache: {shape: [blocks, 8, heads, dim], python: float8_bytes}
      value_cache: {shape: [blocks, 8, heads, dim], python: float8_bytes}
      kv_cache_dtype: {literal: fp8}
    benchmark: false
