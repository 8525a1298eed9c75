version: 1
reference: ik_llama_446.py:reference
candidate: ik_llama_446.py:right
inputs:
  x: {shape: [tokens, k], normal: {}}
  weight: {shape: [n, k], normal: {}}
jitter: {tokens: 0.25, n: 0.25, k: 0.25}
domain: {multiple_of: {k: 32}}
cases:
  decode: {sizes: {tokens: 1, n: 64, k: 256}}
  batch: {sizes: {tokens: 8, n: 64, k: 256}}
