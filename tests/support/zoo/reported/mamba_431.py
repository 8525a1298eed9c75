"""The scan gained two arguments, but its backward pass returns the old number of gradients.

https://github.com/state-spaces/mamba/issues/431
"""

import torch

FAILURE = RuntimeError, "incorrect number of gradients"


def reference(x, dt, a, b, c):
    total = (dt * a[:, None]).cumsum(-1)
    decay = (total[:, :, None] - total[:, None, :]).tril().exp().tril()
    return (c @ b.mT * decay) @ (x * dt[..., None])


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dt, a, b, c, fixed, cu_seqlens, return_varlen_states):
        ctx.save_for_backward(x, dt, a, b, c)
        ctx.fixed = fixed
        return reference(x, dt, a, b, c)

    @staticmethod
    def backward(ctx, dy):
        inputs = [tensor.detach().requires_grad_() for tensor in ctx.saved_tensors]
        with torch.enable_grad():
            y = reference(*inputs)
        return *torch.autograd.grad(y, inputs, dy), *[None] * (3 if ctx.fixed else 1)


def right(x, dt, a, b, c):
    return Scan.apply(x, dt, a, b, c, True, None, False)


def wrong(x, dt, a, b, c):
    return Scan.apply(x, dt, a, b, c, False, None, False)


def trigger():
    x, b, c = (torch.randn(2, 16, 8, requires_grad=True) for _ in range(3))
    return x, torch.rand(2, 16), -torch.rand(2), b, c
