version: 1
reference: lmdeploy_4133.py:reference
candidate: lmdeploy_4133.py:right
dtype: bfloat16
inputs:
  q: {shape: [heads, tokens, 2 * half], normal: {}}
  cos: {shape: [tokens, half], uniform: {low: -1, high: 1}}
  sin: {shape: [tokens, half], uniform: {low: -1, high: 1}}
jitter: {heads: 0.5, tokens: 0.25}
cases:
  small: {sizes: {heads: 4, tokens: 16, half: 32}}
