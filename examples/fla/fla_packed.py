"""What the references share: working precision, and sequences that lie end to end."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_CHUNK = 48  # not the kernels' 64, so the two do not share their boundaries


def widened(x: Tensor) -> Tensor:
    """Converts 16-bit values to float32, and leaves float64 as it is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def sequences(tensors: Sequence[Tensor], cu_seqlens: Tensor | None) -> list[tuple[Tensor, ...]]:
    """Cuts tensors of [batch, tokens, heads, ...] into sequences of [heads, length, ...]."""
    batch, tokens = tensors[0].shape[:2]
    lengths = [tokens] * batch if cu_seqlens is None else cu_seqlens.diff().tolist()
    parts = [widened(x).flatten(0, 1).transpose(0, 1).split(lengths, 1) for x in tensors]
    return list(zip(*parts, strict=True))


def joined(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    """Undoes `sequences` for one tensor, which gets the batch, tokens and dtype of `like`."""
    tokens = torch.cat(list(parts), 1).transpose(0, 1)
    return tokens.reshape(*like.shape[:2], *tokens.shape[1:]).to(like.dtype)


def decays(total: Tensor) -> Tensor:
    """Returns exp(total[h, i] - total[h, j]) at [h, i, j] where j <= i, and 0 elsewhere."""
    index = torch.arange(total.size(1), device=total.device)
    later = (index[:, None] < index).view(len(index), len(index), *[1] * (total.dim() - 2))
    return (total[:, :, None] - total[:, None]).masked_fill(later, -torch.inf).exp()


def scan(
    step: Callable[..., tuple[Tensor, Tensor]],
    tensors: Sequence[Tensor],
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Runs `output, state = step(state, q, k, v, ...)` over the chunks of each sequence.

    Returns all outputs, and the last state of each sequence.
    """
    outputs, states = [], []
    for number, own in enumerate(sequences(tensors, cu_seqlens)):
        _, k, v = own[:3]
        zeros = v.new_zeros(len(v), k.size(2), v.size(2))
        state = zeros if initial_state is None else widened(initial_state[number])
        chunks = zip(*(x.split(_CHUNK, 1) for x in own), strict=True)
        for chunk in chunks if v.size(1) else ():
            output, state = step(state, *chunk)
            outputs.append(output)
        states.append(state)
    return joined(outputs, like=tensors[2]), torch.stack(states)
