"""Liger-Kernel 0.8.7: cross entropy gives the logits themselves as their gradient.

It happens if the last axis is not dense. `cross_entropy_forward` then makes a contiguous copy, and
asks the copy for `requires_grad`. That is false inside an autograd function, so the kernel never
writes the gradient over it. The cause is in Python, so the interpreter plays no part.
"""

import torch
from liger_kernel.transformers.functional import liger_cross_entropy

device = "cuda" if torch.cuda.is_available() else "cpu"
logits = torch.arange(6.0, device=device).view(3, 2).T.requires_grad_()
target = torch.tensor([0, 2], device=device)
(expected,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, target), logits)
(got,) = torch.autograd.grad(liger_cross_entropy(logits, target), logits)
print(f"PyTorch: {expected}\nLiger: {got}")
torch.testing.assert_close(got, expected)
