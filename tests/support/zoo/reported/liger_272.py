"""Cross entropy stores its gradient over the logits, which an earlier operator may still need.

https://github.com/linkedin/Liger-Kernel/issues/272
"""

import torch
import torch.nn.functional as F


def reference(logits, target):
    return F.cross_entropy(logits, target)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, fixed):
        rows, vocab = logits.shape
        log_p = logits.log_softmax(-1)
        # A write through `data`, like a kernel's, does not advance autograd's version counter.
        grad = torch.empty_like(logits) if fixed else logits.data
        grad.copy_((log_p.exp() - F.one_hot(target, vocab)) / rows)
        ctx.save_for_backward(grad)
        return -log_p.gather(-1, target[:, None]).mean()

    @staticmethod
    def backward(ctx, dloss):
        return ctx.saved_tensors[0] * dloss, None, None


def right(logits, target):
    return CrossEntropy.apply(logits, target, True)


def wrong(logits, target):
    return CrossEntropy.apply(logits, target, False)


def trigger():
    probabilities = torch.randn(8, 16, requires_grad=True).softmax(-1)
    return probabilities, torch.randint(16, (8,))
