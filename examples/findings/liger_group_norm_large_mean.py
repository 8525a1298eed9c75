"""Liger-Kernel 0.8.7: group norm loses its accuracy in float32 if the mean is large.

The kernel takes the variance as E[x^2] - E[x]^2, which cancels. The exact errors depend on the
order of the sum, but the cancellation is the same in any float32 arithmetic. In the interpreter,
this script needs ../interpreter on PYTHONPATH.
"""

import torch
from liger_kernel.transformers.functional import liger_group_norm

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
weight, bias = torch.ones(4, device=device), torch.zeros(4, device=device)
for mean in (0, 100, 1000):
    x = torch.randn(4, 4, 64, device=device) + mean
    truth = torch.nn.functional.group_norm(x.double(), 2, eps=1e-6)
    theirs = (torch.nn.functional.group_norm(x, 2, eps=1e-6) - truth).abs().max()
    error = (liger_group_norm(x, weight, bias, 4, 2, 1e-6) - truth).abs().max()
    print(f"mean {mean}: the largest error is {theirs:.1e} for PyTorch and {error:.1e} for Liger")
assert error < 10 * theirs
