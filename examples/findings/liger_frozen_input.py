"""Liger-Kernel 0.8.7: with a frozen input, fused linear cross entropy gives no gradient at all.

So training only the head of a model changes nothing, and raises no error. For the reductions `mean`
and `sum`, `fused_linear_cross_entropy_forward` computes gradients only if the input requires one.
The cause is in Python, so the interpreter plays no part.
"""

import torch
from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

device = "cuda" if torch.cuda.is_available() else "cpu"
features = torch.randn(2, 4, device=device)
weight = torch.randn(3, 4, device=device, requires_grad=True)
target = torch.tensor([0, 2], device=device)
loss = torch.nn.functional.cross_entropy(features @ weight.T, target)
(expected,) = torch.autograd.grad(loss, weight)
liger_fused_linear_cross_entropy(features, weight, target).backward()
print(f"PyTorch: {expected}\nLiger: {weight.grad}")
assert weight.grad is not None, "the weight has no gradient"
torch.testing.assert_close(weight.grad, expected)
