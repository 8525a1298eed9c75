"""Arguments for attention, and its comparison with the reference in float64."""

import torch
from operators import SPECS, wide

from kernelgate.problem.pyfile import import_file

reference = import_file(SPECS / "attention.py")

# The root mean square of the error over that of the truth, as in the spec.
FORWARD = {torch.float32: 2e-6, torch.bfloat16: 4e-3, torch.float16: 5e-4}
BACKWARD = {torch.float32: 1e-5, torch.bfloat16: 1e-2, torch.float16: 1.5e-3}


def qkv(batch, heads, kv_heads, queries, keys, dim, dtype, value_dim=None):
    shapes = [(heads, queries, dim), (kv_heads, keys, dim), (kv_heads, keys, value_dim or dim)]
    return [torch.randn(batch, *shape, device="cuda", dtype=dtype) for shape in shapes]


def integers(*values):
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def assert_near(got, truth, bound, what="output"):
    """No row may be far off either, which an average over many rows would hide."""
    assert got.shape == truth.shape
    error, scale = got.double() - truth, truth.square().mean().sqrt()
    by_row = error.square().mean(-1).sqrt() / (truth.square().mean(-1).sqrt() + scale + 1e-30)
    bad = (~(by_row <= 4 * bound)).nonzero()
    assert not len(bad), f"{what}: {len(bad)} bad rows, {bad[0].tolist()} to {bad[-1].tolist()}"
    assert error.norm() <= bound * truth.norm(), f"{what}: {error.norm() / truth.norm():.2e}"


def assert_right(function, true_function, *tensors):
    """Compares the result, and the gradient of each tensor, with those in float64."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    wide_leaves = wide(leaves)
    got, truth = function(*leaves), true_function(*wide_leaves)
    assert_near(got, truth, FORWARD[got.dtype])
    grad = torch.randn_like(got)
    ours = torch.autograd.grad(got, leaves, grad)
    theirs = torch.autograd.grad(truth, wide_leaves, grad.double())
    for number, (own, true) in enumerate(zip(ours, theirs, strict=True)):
        assert_near(own, true, BACKWARD[got.dtype], f"gradient {number}")
