"""The gradient of the state is carried from chunk to chunk in bfloat16, and not in float32.

https://github.com/fla-org/flash-linear-attention/pull/37
"""

import torch

CHUNK = 16


def reference(r, state):
    return r @ state


class Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx, r, state, fixed):
        ctx.save_for_backward(r, state)
        ctx.fixed = fixed
        return (r.float() @ state.float()).to(r.dtype)

    @staticmethod
    def backward(ctx, do):
        r, state = ctx.saved_tensors
        dstate = torch.zeros_like(state, dtype=torch.float32 if ctx.fixed else state.dtype)
        for rows, given in zip(r.split(CHUNK, 1), do.split(CHUNK, 1), strict=True):
            dstate += rows.float().mT @ given.float()
        return (do.float() @ state.float().mT).to(r.dtype), dstate.to(state.dtype), None


def right(r, state):
    return Read.apply(r, state, True)


def wrong(r, state):
    return Read.apply(r, state, False)


def output_gradient(values):
    return values.bfloat16().to(values.dtype)


def trigger():
    shapes = (2, 4096, 8), (2, 8, 8)
    return tuple(torch.randn(shape).bfloat16().requires_grad_() for shape in shapes)
