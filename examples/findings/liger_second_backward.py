"""Liger-Kernel 0.8.7: fused linear cross entropy is wrong in a second backward pass.

The backward pass multiplies its saved gradients by the loss's gradient, in place. So with
`retain_graph=True` and a scaled loss, a second pass has the factor twice, and raises no error. The
kernel is meant to work in place, so the interpreter plays no part.
"""

import torch
from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

device = "cuda" if torch.cuda.is_available() else "cpu"
features = torch.randn(2, 4, device=device, requires_grad=True)
weight = torch.randn(3, 4, device=device, requires_grad=True)
loss = 0.5 * liger_fused_linear_cross_entropy(features, weight, torch.tensor([0, 2], device=device))
first, second = (torch.autograd.grad(loss, weight, retain_graph=True)[0].clone() for _ in range(2))
print(f"first: {first}\nsecond: {second}")
torch.testing.assert_close(second, first)
