"""Decides whether a call needs autograd, since a compiled operator has no derivative itself."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def wants_derivative(*tensors: Tensor | None) -> bool:
    """Returns whether any tensor needs a gradient or has a forward-mode tangent.

    Tangents count because a direct call of the operator would silently drop them.
    """
    given = [tensor for tensor in tensors if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
        return True
    # In another operator's kernel, this runs below autograd in the dispatcher. There, autograd
    # handles the tangents itself, and `unpack_dual` is not allowed.
    if forward_ad._current_level < 0 or _is_below_autograd():
        return False
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in given)


def _is_below_autograd() -> bool:
    key = torch._C.DispatchKey.AutogradFunctionality
    return torch._C._dispatch_tls_is_dispatch_key_excluded(key)
