version: 1
reference: flash_attention_1745.py:reference
candidate: flash_attention_1745.py:right
dtype: float16
inputs:
  q: {shape: [batch, queries, 32], normal: {}}
  k_cache: {shape: [batch, capacity, 32], normal: {}}
  v_cache: {shape: [batch, capacity, 32], normal: {}}
  cache_seqlens: {shape: [batch], dtype: int32, randint: {low: 1, high: capacity + 1}}
jitter: {batch: 0.5, queries: 0.5, capacity: 0.25}
cases:
  small: {sizes: {batch: 4, queries: 4, capacity: 128}}
