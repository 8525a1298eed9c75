"""The gradient of the state reads the first head's gate for every head.

https://github.com/fla-org/flash-linear-attention/issues/1115
"""

import torch


def reference(q, gate, state):
    return (q * gate.cumsum(1).exp()) @ state


class Decay(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, gate, state, fixed):
        ctx.save_for_backward(q, gate, state)
        ctx.fixed = fixed
        return reference(q, gate, state)

    @staticmethod
    def backward(ctx, do):
        q, gate, state = ctx.saved_tensors
        decay = gate.cumsum(1).exp()
        dstate = (q * (decay if ctx.fixed else decay[:1])).mT @ do
        return do @ state.mT * decay, None, dstate, None


def right(q, gate, state):
    return Decay.apply(q, gate, state, True)


def wrong(q, gate, state):
    return Decay.apply(q, gate, state, False)


def trigger():
    q, state = (torch.randn(2, 8, 8, requires_grad=True) for _ in range(2))
    return q, -torch.rand(2, 8, 8), state
