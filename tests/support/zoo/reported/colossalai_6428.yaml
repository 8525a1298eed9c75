version: 1
reference: colossalai_6428.py:reference
candidate: colossalai_6428.py:right
inputs:
  q: {shape: [tokens, heads, 2 * half], normal: {}}
  k: {shape: [tokens, heads, 2 * half], normal: {}}
  cos: {shape: [tokens, half], uniform: {low: -1, high: 1}}
  sin: {shape: [tokens, half], uniform: {low: -1, high: 1}}
jitter: {tokens: 0.25, heads: 0.5}
cases:
  small: {sizes: {tokens: 20, heads: 4, half: 32}}
