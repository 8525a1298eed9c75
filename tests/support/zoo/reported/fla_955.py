"""With offsets and a batch of several rows, the weight's gradient adds partial sums never written.

https://github.com/fla-org/flash-linear-attention/pull/955
"""

import torch
import torch.nn.functional as F

LEFT_OVER = 3.0


def windows(x, cu_seqlens, width):
    """Each token's last `width` tokens, with zeros before the start of its sequence."""
    parts = x.flatten(0, 1).split(cu_seqlens.diff().tolist())
    own = [F.pad(part, (0, 0, width, 0)).unfold(0, width, 1)[1:] for part in parts]
    return torch.cat(own).unflatten(0, x.shape[:2])


def reference(x, weight, cu_seqlens):
    return (windows(x, cu_seqlens, weight.shape[1]) * weight).sum(-1)


class Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, cu_seqlens, fixed):
        ctx.save_for_backward(x, weight, cu_seqlens)
        ctx.fixed = fixed
        return reference(x, weight, cu_seqlens)

    @staticmethod
    def backward(ctx, dy):
        x, weight, cu_seqlens = ctx.saved_tensors
        dx, dweight = torch.func.vjp(lambda *own: reference(*own, cu_seqlens), x, weight)[1](dy)
        partial = weight.new_full((1 if ctx.fixed else len(x), *weight.shape), LEFT_OVER)
        partial[0] = dweight
        return dx, partial.sum(0), None, None


def right(x, weight, cu_seqlens):
    return Conv.apply(x, weight, cu_seqlens, True)


def wrong(x, weight, cu_seqlens):
    return Conv.apply(x, weight, cu_seqlens, False)


def trigger():
    x, weight = (torch.randn(shape, requires_grad=True) for shape in [(2, 8, 4), (4, 4)])
    return x, weight, torch.tensor([0, 8, 16])
