"""References for Liger-Kernel's two cross entropies."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Losses:
    loss: Tensor
    z_loss: Tensor
    token_accuracy: Tensor
    predicted_tokens: Tensor


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0,
    lse_square_scale: float = 0,
    softcap: float | None = None,
    **returns: bool,
) -> Tensor | Losses:
    """`returns` are the three options `return_...`, which the specs turn on together."""
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    x = softcap * (x / softcap).tanh() if softcap else x
    weight = None if weight is None else weight.to(x.dtype)
    kept = target != ignore_index

    def reduced(values: Tensor, how: str) -> Tensor:
        values = values * kept
        return values if how == "none" else values.sum() / (kept.sum() if how == "mean" else 1)

    loss = torch.nn.functional.cross_entropy(
        x, target, weight, None, ignore_index, None, reduction, label_smoothing
    )
    if lse_square_scale or returns:
        z_loss = reduced(lse_square_scale * x.logsumexp(-1).square(), reduction)
        loss = loss + z_loss
    if not returns:
        return loss.to(input.dtype)
    best = x.argmax(-1).where(kept, -1)
    accuracy = reduced((best == target).to(x.dtype), "none" if reduction == "none" else "mean")
    return Losses(loss.to(input.dtype), z_loss.detach().to(input.dtype), accuracy, best)


def fused_linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None,
    ignore_index: int,
    **options: Any,
) -> Tensor | Losses:
    """The loss is in float32 for 16-bit inputs."""
    logits = torch.nn.functional.linear(input, weight, bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return cross_entropy(logits, target, None, ignore_index, **options)


def targets(tokens: int, vocab: int, ignore_index: int, device: str) -> Tensor:
    """Draws classes of which a quarter are ignored, but never the last."""
    classes = torch.randint(vocab, (tokens,), device=device)
    ignored = torch.rand(tokens, device=device) < 0.25
    ignored[-1] = False
    return classes.masked_fill(ignored, ignore_index)


def often_right(input: Tensor, ignore_index: int, device: str) -> Tensor:
    """Like `targets`, but every second one is the most likely class, so that accuracy is not 0."""
    tokens, vocab = input.shape
    classes = targets(tokens, vocab, ignore_index, device)
    classes[::2] = input[::2].argmax(-1)
    return classes
