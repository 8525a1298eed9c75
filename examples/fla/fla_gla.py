"""Gated linear attention: S = diag(exp(g)) S + k vᵀ and o = scale Sᵀ q, for each token."""

from fla_packed import decays, scan, widened
from torch import Tensor


def gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    output_final_state: bool,
    state_v_first: bool,
) -> tuple[Tensor, Tensor | None]:
    if state_v_first and initial_state is not None:
        initial_state = initial_state.mT
    o, state = scan(_chunk, [widened(q) * q.size(-1) ** -0.5, k, v, g], initial_state, cu_seqlens)
    return o, (state.mT if state_v_first else state) if output_final_state else None


def _chunk(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    total = g.cumsum(1)
    decay = decays(total)
    scores = (q[:, :, None] * decay * k[:, None]).sum(-1)
    o = (q * total.exp()) @ state + scores @ v
    return o, total[:, -1, :, None].exp() * state + (k * decay[:, -1]).mT @ v
