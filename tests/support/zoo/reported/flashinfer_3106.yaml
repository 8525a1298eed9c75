version: 1
reference: flashinfer_3106.py:reference
candidate: flashinfer_3106.py:right
dtype: float16
inputs:
  q: {shape: [batch, queries, 32], normal: {}}
  kv_cache: {shape: ["batch * cdiv(keys, 16)", 2, 16, 32], normal: {}}
  block_tables:
    shape: [batch, "cdiv(keys, 16)"]
    dtype: int32
    randint: {high: "batch * cdiv(keys, 16)", distinct: true}
  kv_len: {value: keys}
jitter: {batch: 0.5, queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {batch: 2, queries: 16, keys: 128}}
