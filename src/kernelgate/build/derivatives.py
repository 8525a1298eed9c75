"""When a call of a built operator, which has no derivative of its own, must go through autograd."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def wants_derivative(*tensors: Tensor | None) -> bool:
    """In either direction: a bare operator would drop a forward-mode tangent in silence."""
    given = [tensor for tensor in tensors if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
        return True
    return forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in given
    )
