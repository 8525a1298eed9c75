"""Cross entropy's backward pass scales every row by the gradient of the first row's loss.

https://github.com/NVIDIA/TransformerEngine/pull/2139
"""

import torch
import torch.nn.functional as F


def reference(logits, target):
    return F.cross_entropy(logits, target, reduction="none")


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, fixed):
        log_p = logits.log_softmax(-1)
        ctx.save_for_backward(log_p.exp() - F.one_hot(target, logits.shape[1]))
        ctx.fixed = fixed
        return -log_p.gather(-1, target[:, None])[:, 0]

    @staticmethod
    def backward(ctx, dloss):
        factors = dloss.contiguous().as_strided((len(dloss), 1), (1 if ctx.fixed else 0, 1))
        return ctx.saved_tensors[0] * factors, None, None


def right(logits, target):
    return CrossEntropy.apply(logits, target, True)


def wrong(logits, target):
    return CrossEntropy.apply(logits, target, False)


def trigger():
    return torch.randn(8, 32, requires_grad=True), torch.randint(32, (8,))
