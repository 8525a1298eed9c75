version: 1
reference: tt_metal_52928.py:reference
candidate: tt_metal_52928.py:right
dtype: bfloat16
inputs:
  logits: {shape: [users, vocab], normal: {}}
jitter: {vocab: 0.25}
domain: {multiple_of: {vocab: 64}}
cases:
  small: {sizes: {users: 32, vocab: 1024}}
