version: 1
reference: xformers_1042.py:reference
candidate: xformers_1042.py:right
dtype: float16
inputs:
  q: {shape: [queries, 32], normal: {}}
  k: {shape: [keys, 32], normal: {}}
  v: {shape: [keys, 32], normal: {}}
  seqstart_q: {shape: [seqs + 1], offsets: {total: queries}}
  seqstart_k: {shape: [seqs + 1], offsets: {total: keys}}
jitter: {seqs: 0.5, queries: 0.25, keys: 0.25}
cases:
  small: {sizes: {seqs: 4, queries: 48, keys: 96}}
