version: 1
reference: liger_1373.py:reference
candidate: liger_1373.py:right
inputs:
  p: {shape: [tokens, vocab], python: probabilities}
  q: {shape: [tokens, vocab], python: probabilities}
jitter: {tokens: 0.25, vocab: 0.25}
properties: {differentiable: [p]}
cases:
  small: {sizes: {tokens: 16, vocab: 128}}
