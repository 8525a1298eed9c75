version: 1
reference: vllm_43390.py:reference
candidate: vllm_43390.py:right
inputs:
  x: {shape: [tokens, hidden], normal: {}}
  residual: {shape: [tokens, hidden], normal: {}}
  weight: {shape: [hidden], normal: {mean: 1, std: 0.1}}
jitter: {tokens: 0.25, hidden: 0.25}
cases:
  small: {sizes: {tokens: 16, hidden: 256}}
