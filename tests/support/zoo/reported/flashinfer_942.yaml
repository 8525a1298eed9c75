version: 1
reference: flashinfer_942.py:reference
candidate: flashinfer_942.py:right
dtype: float16
inputs:
  q: {shape: [batch, 4, 32], normal: {}}
  ckv: {shape: [batch * pages, 16, 32], normal: {}}
  page_table: {shape: [batch, pages], dtype: int32, randint: {high: batch * pages, distinct: true}}
  kv_lens: {shape: [batch], dtype: int32, randint: {low: 1, high: 16 * pages + 1}}
  scale: {value: 32 ** -0.5}
jitter: {batch: 0.5, pages: 0.5}
cases:
  small: {sizes: {batch: 4, pages: 4}}
