# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: vllm.model_executor.layers.fused_moe.moe_align_block_size:moe_align_block_size
version: 1
reference: reference.py:align_blocks
candidate: stand_in.py:moe_align_block_size
inputs:
  topk_ids: {shape: [tokens, top_k], python: distinct_experts}
  block_size: 4
  num_experts: experts
  pad_sorted_ids: false
outputs: [sorted_ids, expert_ids, num_tokens_post_pad]
judge: same_tokens_for_each_expert
jitter: {tokens: 0.25}
trials: 2
cases:
  small:
    sizes: {tokens: 13, top_k: 2, experts: 5}
    matrix: {pad_sorted_ids: [false, true]}
    benchmark: false
