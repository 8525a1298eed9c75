version: 1
reference: applied_ai_25.py:reference
candidate: applied_ai_25.py:right
inputs:
  x: {shape: [tokens, k], normal: {}}
  weight: {shape: [n, k], normal: {}}
jitter: {tokens: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {tokens: 32, n: 128, k: 64}}
