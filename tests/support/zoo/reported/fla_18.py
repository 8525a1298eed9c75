"""RWKV6's backward pass loads a [V, K] tile of the initial state with a [K, V] mask, and fails.

https://github.com/fla-org/flash-linear-attention/issues/18
"""

import torch
import torch.nn.functional as F

FAILURE = RuntimeError, "must match the size"
BLOCK_K, BLOCK_V = 16, 64


def reference(r, k, v, w, u, initial_state):
    state, outputs = 0 if initial_state is None else initial_state, []
    for t in range(r.shape[1]):
        kv = k[:, t, :, None] * v[:, t, None, :]
        outputs.append((r[:, t, :, None] * (state + u[..., None] * kv)).sum(1))
        state = state * w[:, t, :, None].exp() + kv
    return torch.stack(outputs, 1), state


def load_state(state, fixed):
    dim_k, dim_v = state.shape[1:]
    in_v, tiles = torch.arange(BLOCK_V) < dim_v, []
    for start in range(0, dim_k, BLOCK_K):
        in_k = start + torch.arange(BLOCK_K) < dim_k
        mask = in_v[:, None] & in_k if fixed else in_k[:, None] & in_v
        tile = state[:, start : start + BLOCK_K].mT
        tile = F.pad(tile, (0, BLOCK_K - tile.shape[2], 0, BLOCK_V - dim_v))
        tiles.append(tile.where(mask, 0))
    return torch.cat(tiles, -1).mT[:, :dim_k, :dim_v]


class Rwkv6(torch.autograd.Function):
    @staticmethod
    def forward(ctx, r, k, v, w, u, initial_state, fixed):
        ctx.save_for_backward(r, k, v, w, u, initial_state)
        ctx.fixed = fixed
        return reference(r, k, v, w, u, initial_state)

    @staticmethod
    def backward(ctx, do, dstate):
        *inputs, state = ctx.saved_tensors
        if state is not None:
            state = load_state(state, ctx.fixed)
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        with torch.enable_grad():
            outputs = reference(*inputs, state)
        return *torch.autograd.grad(outputs, inputs, (do, dstate)), None, None


def right(r, k, v, w, u, initial_state):
    return Rwkv6.apply(r, k, v, w, u, initial_state, True)


def wrong(r, k, v, w, u, initial_state):
    return Rwkv6.apply(r, k, v, w, u, initial_state, False)


def trigger():
    r, k, v = (torch.randn(2, 4, 64, requires_grad=True) for _ in range(3))
    return r, k, v, -torch.rand(2, 4, 64), torch.randn(2, 64), torch.randn(2, 64, 64)
