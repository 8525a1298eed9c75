version: 1
reference: flash_attention_2822.py:reference
candidate: flash_attention_2822.py:right
dtype: float16
inputs:
  x: {shape: [m, k], normal: {}}
  weight: {shape: [n, k], normal: {std: 0.1}}
jitter: {m: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 64, n: 128, k: 64}}
