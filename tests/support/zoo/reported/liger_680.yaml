version: 1
reference: liger_680.py:reference
candidate: liger_680.py:right
inputs:
  x: {shape: [tokens, hidden], normal: {}}
  weight: {shape: [vocab, hidden], normal: {std: 0.1}}
  target: {shape: [tokens], dtype: int64, randint: {high: vocab}}
  reduction: {literal: mean}
jitter: {tokens: 0.25, hidden: 0.25, vocab: 0.25}
properties: {differentiable: [x, weight]}
cases:
  mean: {sizes: {tokens: 16, hidden: 32, vocab: 128}}
  none: {sizes: {tokens: 16, hidden: 32, vocab: 128}, inputs: {reduction: {literal: none}}}
