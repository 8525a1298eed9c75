"""The gated delta rule. For each token:

S = exp(g) S,  u = beta (v - Sᵀ k),  S = S + k uᵀ,  o = scale Sᵀ q
"""

import torch
from fla_packed import decays, scan, widened
from torch import Tensor


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    output_final_state: bool,
    use_qk_l2norm_in_kernel: bool,
) -> tuple[Tensor, Tensor | None]:
    q, k = (widened(x).repeat_interleave(v.size(2) // x.size(2), 2) for x in (q, k))
    if use_qk_l2norm_in_kernel:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    o, state = scan(_chunk, [q * q.size(-1) ** -0.5, k, v, g, beta], initial_state, cu_seqlens)
    return o, state if output_final_state else None


def _chunk(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    total, beta = g.cumsum(1), beta[..., None]
    decay, kept = decays(total), total.exp()[..., None]
    # Each u depends on the earlier ones of its chunk, which makes a triangular system.
    earlier = (beta * decay * (k @ k.mT)).tril(-1)
    wanted = beta * (v - kept * (k @ state))
    u = torch.linalg.solve_triangular(earlier, wanted, upper=False, unitriangular=True)
    o = kept * (q @ state) + (decay * (q @ k.mT)) @ u
    return o, kept[:, -1:] * state + (k * decay[:, -1, :, None]).mT @ u


def unit_rows(shape: tuple[int, ...], device: str) -> Tensor:
    """Keys of length 1, without which the state grows without limit."""
    return torch.nn.functional.normalize(torch.randn(shape, device=device), dim=-1)
