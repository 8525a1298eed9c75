version: 1
reference: vllm_15908.py:reference
candidate: vllm_15908.py:right
inputs:
  query_starts: {shape: [requests], dtype: int64, randint: {high: 1000}}
  cu_tokens: {shape: [requests + 1], offsets: {total: tokens}}
jitter: {requests: 0.5, tokens: 0.25}
cases:
  small: {sizes: {requests: 8, tokens: 256}}
