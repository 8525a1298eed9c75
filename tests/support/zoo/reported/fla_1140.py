"""With fewer tokens than the window, the final state's gradient goes to the wrong slots.

https://github.com/fla-org/flash-linear-attention/issues/1140
"""

import torch


def reference(x, weight, initial_state):
    width = weight.shape[1]
    line = torch.cat([initial_state, x.mT], -1)
    y = (line[..., 1:].unfold(-1, width, 1) * weight[:, None]).sum(-1)
    return y.mT.contiguous(), line[..., -width:].contiguous()


class Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, initial_state, fixed):
        ctx.save_for_backward(x, weight, initial_state)
        ctx.fixed = fixed
        return reference(x, weight, initial_state)

    @staticmethod
    def backward(ctx, dy, dfinal):
        x, weight, initial_state = ctx.saved_tensors
        tokens, width = x.shape[1], weight.shape[1]
        line = torch.cat([initial_state, x.mT], -1)
        dline, dweight = torch.zeros_like(line), torch.empty_like(weight)
        for tap in range(width):
            seen = slice(tap + 1, tap + 1 + tokens)
            dline[..., seen] += dy.mT * weight[:, tap, None]
            dweight[:, tap] = (dy.mT * line[..., seen]).sum((0, 2))
        dinitial, dx = dline[..., :width].clone(), dline[..., width:].clone()
        start = tokens - (width - 1) if ctx.fixed else max(0, tokens - (width - 1))
        for token in range(max(0, tokens - width), tokens):
            dx[..., token] += dfinal[..., token - start + 1]
        if ctx.fixed and tokens < width:
            dinitial[..., tokens:] += dfinal[..., : width - tokens]
        return dx.mT, dweight, dinitial, None


def right(x, weight, initial_state):
    return Conv.apply(x, weight, initial_state, True)


def wrong(x, weight, initial_state):
    return Conv.apply(x, weight, initial_state, False)


def trigger():
    shapes = (2, 2, 8), (8, 4), (2, 8, 4)
    return tuple(torch.randn(shape, requires_grad=True) for shape in shapes)
