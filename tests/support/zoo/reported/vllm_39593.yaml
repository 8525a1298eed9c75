version: 1
reference: vllm_39593.py:reference
candidate: vllm_39593.py:right
inputs:
  gating: {shape: [tokens, experts], normal: {}}
  topk: 4
outputs: [weights, ids]
judge: same_experts
jitter: {tokens: 0.25}
cases:
  small: {sizes: {tokens: 32, experts: 16}}
