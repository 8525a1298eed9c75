"""The references, generators and judges of the specs for vLLM's operators."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

Close = Callable[..., bool]


def _wide() -> torch.dtype:
    """Returns float64 while the truth is computed, and otherwise float32."""
    return torch.get_default_dtype()


def _rounded(result: Tensor, dtype: torch.dtype) -> Tensor:
    return result if result.dtype == torch.float64 else result.to(dtype)


def cached_lengths(cu_seqlens_q: Tensor, max_seqlen_k: int) -> Tensor:
    """A sequence's cache holds at least its queries."""
    new = cu_seqlens_q.diff()
    return (new + torch.rand(len(new), device=new.device) * (max_seqlen_k - new)).int()


def paged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    seqused_k: Tensor,
    block_table: Tensor,
    softmax_scale: float,
    window_size: tuple[int, int],
    softcap: float,
    **how_to_launch: object,
) -> Tensor:
    """Causal attention, in which a sequence's queries are its last tokens."""
    outputs, group = [], q.shape[1] // k.shape[2]
    for seq, (start, end) in enumerate(pairwise(cu_seqlens_q.tolist())):
        length = int(seqused_k[seq])
        keys, values = (
            one.to(_wide())[block_table[seq]].flatten(0, 1)[:length].repeat_interleave(group, 1)
            for one in (k, v)
        )
        scores = q[start:end].to(_wide()).transpose(0, 1) @ keys.permute(1, 2, 0) * softmax_scale
        if softcap:
            scores = torch.tanh(scores / softcap) * softcap
        earlier = length - (end - start)
        allowed = torch.ones_like(scores[0], dtype=torch.bool).tril(earlier)
        if window_size[0] >= 0:
            allowed = allowed.triu(earlier - window_size[0])
        outputs.append(scores.where(allowed, -math.inf).softmax(-1) @ values.transpose(0, 1))
    out = torch.cat(outputs, 1).transpose(0, 1)
    return _rounded(out, torch.bfloat16 if q.itemsize == 1 else q.dtype)


def float8_bytes(shape: torch.Size, device: str) -> Tensor:
    return torch.randn(shape, device=device).to(torch.float8_e4m3fn).view(torch.uint8)


def reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: Tensor,
    v_scale: Tensor,
) -> None:
    if kv_cache_dtype == "fp8":
        key, value = (
            (one.to(scale.dtype) / scale).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
            for one, scale in ((key, k_scale), (value, v_scale))
        )
    for token, slot in enumerate(slot_mapping.tolist()):
        place = divmod(slot, key_cache.shape[1])
        key_cache[place], value_cache[place] = key[token], value[token]


def same_when_dequantised(
    got: tuple[Tensor, Tensor],
    truth: tuple[Tensor, Tensor],
    close: Close,
    key: Tensor,
    value: Tensor,
    slot_mapping: Tensor,
    k_scale: Tensor,
    v_scale: Tensor,
) -> None:
    """The new slots of a float8 cache are compared with the values before their rounding."""
    for ours, true, new, scale in zip(got, truth, (key, value), (k_scale, v_scale), strict=True):
        if ours.dtype != torch.uint8:
            close(ours, true)
            continue
        ours, true = (one.view(torch.float8_e4m3fn).float() * scale for one in (ours, true))
        true.flatten(0, 1)[slot_mapping] = new.float()
        close(ours, true, atol=1e-3, rtol=0.1)


def int8_quant(
    input: Tensor, scale: Tensor | None, symmetric: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    x, zero_point = input.to(_wide()), None
    high, low = x.max(-1, keepdim=True).values, x.min(-1, keepdim=True).values
    if scale is None:
        scale = high.maximum(-low) / 127 if symmetric else (high - low) / 255
    codes = torch.round(x / scale)
    if not symmetric:
        zero_point = torch.round(-low / scale - 128).to(torch.int32)
        codes += zero_point
    return codes.clamp(-128, 127).to(torch.int8), scale, zero_point


def distinct_experts(tokens: int, experts: int, top_k: int, device: str) -> Tensor:
    return torch.rand(tokens, experts, device=device).topk(top_k).indices.int()


def align_blocks(
    topk_ids: Tensor, block_size: int, num_experts: int, pad_sorted_ids: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Lists each expert's tokens in whole blocks. The padding is the number of tokens."""
    chosen, tokens, owners = topk_ids.flatten().tolist(), list[int](), list[int]()
    for expert in sorted(set(chosen)):
        tokens += [token for token, one in enumerate(chosen) if one == expert]
        tokens += [len(chosen)] * (-len(tokens) % block_size)
        owners += [expert] * (len(tokens) // block_size - len(owners))
    room = len(chosen) + num_experts * (block_size - 1)
    blocks = -(-room // block_size)
    spare = (blocks * block_size if pad_sorted_ids else room) - len(tokens)
    return (
        topk_ids.new_tensor(tokens + [len(chosen)] * spare),
        topk_ids.new_tensor(owners + [0] * (blocks - len(owners))),
        topk_ids.new_tensor([len(tokens)]),
    )


def same_tokens_for_each_expert(
    got: tuple[Tensor, ...], truth: tuple[Tensor, ...], close: Close, block_size: int
) -> None:
    close(got[2], truth[2])
    used = int(truth[2])
    owners = truth[1][: used // block_size]
    close(got[1][: len(owners)], owners)  # the later blocks are undefined
    close(got[0][used:], truth[0][used:])
    for expert in owners.unique():
        ours, true = (one[0][:used].view(-1, block_size)[owners == expert] for one in (got, truth))
        close(ours.flatten().sort().values, true.flatten().sort().values, "sorted_ids")


def mixture_of_experts(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    global_num_experts: int,
    expert_map: None,
) -> Tensor:
    x = hidden_states.to(_wide())
    total = torch.zeros_like(x)
    for expert in range(global_num_experts):
        gate, up = (x @ half.to(x.dtype).T for half in w1[expert].chunk(2))
        share = (topk_weights * (topk_ids == expert)).sum(1, keepdim=True)
        total += share * ((nn.functional.silu(gate) * up) @ w2[expert].to(x.dtype).T)
    return total.to(hidden_states.dtype)


def block_scaled_mm(
    A: Tensor,
    B: Tensor,
    As: Tensor,
    Bs: Tensor,
    block_size: tuple[int, int],
    output_dtype: torch.dtype,
) -> Tensor:
    rows, columns = (
        torch.arange(n, device=B.device) // size
        for n, size in zip(B.shape, block_size, strict=True)
    )
    a, b = A.to(As.dtype) * As[:, columns], B.to(Bs.dtype) * Bs[rows][:, columns]
    return _rounded(a @ b.T, output_dtype)
