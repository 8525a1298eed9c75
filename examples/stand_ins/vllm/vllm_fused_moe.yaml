# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: vllm.model_executor.layers.fused_moe.modular_kernel:FusedMoEKernel
version: 1
reference: reference.py:mixture_of_experts
candidate: stand_in.py:FusedMoEKernel
setup: stand_in.py:build_moe  # with the library, it passes vLLM's own parts and enum
dtype: bfloat16
inputs:
  hidden_states: {shape: [tokens, k], normal: {std: 0.1}}
  w1: {shape: [experts, 2 * n, k], normal: {std: 0.1}}
  w2: {shape: [experts, k, n], normal: {std: 0.1}}
  topk_weights: {shape: [tokens, top_k], dtype: float32, uniform: {}}
  topk_ids: {shape: [tokens, top_k], python: distinct_experts}
  global_num_experts: experts
  expert_map: null
jitter: {tokens: 0.25}
domain:
  sentinels: false  # only `expert_map` marks an expert as absent
  views: {w1: padded_rows, w2: padded_rows}
  scales: {hidden_states: [16], w1: [], w2: []}
tolerance: {atol: 2e-2, rtol: 0}
properties: {cuda_graph: true}
trials: 2
cases:
  small: {sizes: {tokens: 7, k: 32, n: 16, experts: 4, top_k: 2}, benchmark: false}
