"""Plain PyTorch with the signatures and the habits of six operators of vLLM.

An argument that no spec passes is accepted and ignored.
"""

import math
from enum import Enum
from functools import partial
from typing import Any

import torch
from torch import Tensor


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    max_seqlen_q: int,
    cu_seqlens_q: Tensor,
    max_seqlen_k: int,
    cu_seqlens_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    q_v: Tensor | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: list[int] | None = None,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    return_softmax_lse: bool = False,
    out: Tensor | None = None,
    scheduler_metadata: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    num_splits: int = 0,
    output_scale: Tensor | None = None,
    fa_version: int = 2,
    s_aux: Tensor | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    cp_tot_seqused_k: Tensor | None = None,
    mask_mod: Any = None,
    block_sparse_tensors: Any = None,
    aux_tensors: Any = None,
    aux_tensor_leading_dims: Any = None,
    dynamic_causal: Tensor | None = None,
) -> Tensor:
    """Attends over a paged cache. With float8 inputs, the result is bfloat16."""
    assert block_table is not None
    assert seqused_k is not None
    dtype = torch.bfloat16 if q.itemsize == 1 else q.dtype
    tokens = torch.arange(len(q), device=q.device)
    owner = torch.bucketize(tokens, cu_seqlens_q[1:].contiguous(), right=True)
    queries, (keys, values) = (
        q.float().unflatten(1, (k.shape[2], -1)),
        (one.float()[block_table[owner]].flatten(1, 2)[:, :max_seqlen_k] for one in (k, v)),
    )
    scores = torch.einsum("thgd,tshd->thgs", queries, keys) * (softmax_scale or q.shape[2] ** -0.5)
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    slots, lengths = torch.arange(keys.shape[1], device=q.device), seqused_k[owner, None]
    behind = lengths - (cu_seqlens_q[owner + 1] - tokens)[:, None] - slots
    seen = behind >= 0 if causal else slots < lengths
    if window_size and window_size[0] >= 0:
        seen &= behind <= window_size[0]
    weights = scores.masked_fill(~seen[:, None, None], -math.inf).softmax(-1).to(dtype)
    result = torch.einsum("thgs,tshd->thgd", weights.float(), values).flatten(1, 2)
    return result.to(dtype) if out is None else out.copy_(result)


def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: Tensor,
    v_scale: Tensor,
) -> None:
    """A float8 cache is a tensor of bytes."""
    blocks, places = slot_mapping // key_cache.shape[1], slot_mapping % key_cache.shape[1]
    for new, cache, scale in ((key, key_cache, k_scale), (value, value_cache, v_scale)):
        if kv_cache_dtype == "fp8":
            scaled = (new.float() * scale.reciprocal()).clamp(-448, 448)
            new = scaled.to(torch.float8_e4m3fn).view(torch.uint8)
        cache[blocks, places] = new


def scaled_int8_quant(
    input: Tensor, scale: Tensor | None = None, azp: Tensor | None = None, symmetric: bool = True
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Multiplies by the scale's reciprocal, so some values round the other way."""
    x = input.float()
    if scale is None and symmetric:
        scale = x.abs().amax(-1, keepdim=True) / 127
    elif scale is None:
        low, high = x.aminmax(dim=-1, keepdim=True)
        scale = (high - low) / 255
        azp = (-128 - low / scale).round().int()
    codes = (x * scale.reciprocal()).round() + (0 if azp is None else azp)
    return codes.clamp(-128, 127).to(torch.int8), scale, azp


def moe_align_block_size(
    topk_ids: Tensor,
    block_size: int,
    num_experts: int,
    expert_map: Tensor | None = None,
    pad_sorted_ids: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """An expert's tokens are in no fixed order, and the unused blocks are never written."""
    experts, room = topk_ids.flatten(), topk_ids.numel() + num_experts * (block_size - 1)
    room += -room % block_size if pad_sorted_ids else 0
    sorted_ids = topk_ids.new_full((room,), len(experts))
    expert_ids = topk_ids.new_empty(math.ceil(room / block_size))
    used = 0
    for expert in range(num_experts):
        own = (experts == expert).nonzero()[:, 0].flip(0)
        blocks = math.ceil(len(own) / block_size)
        sorted_ids[used * block_size :][: len(own)] = own
        expert_ids[used : used + blocks] = expert
        used += blocks
    return sorted_ids, expert_ids, topk_ids.new_tensor([used * block_size])


class MoEActivation(Enum):
    SILU = "silu"
    GELU = "gelu"


class FusedMoEKernel:
    def __init__(self, prepare_finalize: Any, fused_experts: Any) -> None:
        self.parts = prepare_finalize, fused_experts

    def apply(
        self,
        hidden_states: Tensor,
        w1: Tensor,
        w2: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        activation: MoEActivation,
        global_num_experts: int,
        expert_map: Tensor | None,
        apply_router_weight_on_input: bool,
        shared_experts: Any = None,
        shared_experts_input: Tensor | None = None,
    ) -> Tensor:
        """Rounds to the inputs' dtype after each of its steps."""
        dtype, activate = hidden_states.dtype, getattr(torch.nn.functional, activation.value)
        first = torch.einsum("tk,tenk->ten", hidden_states.float(), w1[topk_ids].float())
        gate, up = first.to(dtype).chunk(2, -1)
        second = torch.einsum("ten,tekn->tek", (activate(gate) * up).float(), w2[topk_ids].float())
        return (second * topk_weights[..., None]).to(dtype).sum(1)


def build_moe(candidate: Any) -> Any:
    """The set-up of vllm_fused_moe.yaml. It builds the kernel's object and binds the enum."""
    kernel = candidate(prepare_finalize=None, fused_experts=None)
    return partial(kernel.apply, activation=MoEActivation.SILU, apply_router_weight_on_input=False)


def w8a8_triton_block_scaled_mm(
    A: Tensor,
    B: Tensor,
    As: Tensor,
    Bs: Tensor,
    block_size: list[int],
    output_dtype: torch.dtype = torch.float16,
) -> Tensor:
    """Multiplies one block of k at a time, and scales each partial product."""
    block_n, block_k = block_size
    total = As.new_zeros(len(A), len(B))
    blocks = zip(A.float().split(block_k, 1), B.float().split(block_k, 1), strict=True)
    for index, (a, b) in enumerate(blocks):
        total += a @ b.T * As[:, index, None] * Bs[:, index].repeat_interleave(block_n)[: len(B)]
    return total.to(output_dtype)
