"""When a call of a built operator, which has no derivative of its own, must go through autograd."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def wants_derivative(*tensors: Tensor | None) -> bool:
    """In either direction: a bare operator would drop a forward-mode tangent in silence."""
    given = [tensor for tensor in tensors if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
        return True
    # The mode calls from below autograd, which has the tangents in hand and refuses to show them.
    if forward_ad._current_level < 0 or _is_below_autograd():
        return False
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in given)


def _is_below_autograd() -> bool:
    key = torch._C.DispatchKey.AutogradFunctionality
    return torch._C._dispatch_tls_is_dispatch_key_excluded(key)
