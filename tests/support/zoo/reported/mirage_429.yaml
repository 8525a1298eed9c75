version: 1
reference: mirage_429.py:reference
candidate: mirage_429.py:right
dtype: bfloat16
inputs:
  q: {shape: [heads, tokens, 2 * half], normal: {}}
  k: {shape: [heads, tokens, 2 * half], normal: {}}
  v: {shape: [heads, tokens, 2 * half], normal: {}}
  cos: {shape: [tokens, half], uniform: {low: -1, high: 1}}
  sin: {shape: [tokens, half], uniform: {low: -1, high: 1}}
  qk_norm: true
  rotary: true
jitter: {heads: 0.5, tokens: 0.25}
cases:
  small: {sizes: {heads: 4, tokens: 32, half: 16}}
