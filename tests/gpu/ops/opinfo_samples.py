"""Runs PyTorch's own samples of every routed operator inside the mode, and prints what differs.

This is a script because importing PyTorch's test helpers changes settings for the whole process.
"""

import copy
import sys

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

from kernelgate import ops

ROUTED = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "vdot"}
ROUTED |= {"softmax", "log_softmax", "mean", "sum"}
LEFT_TO_PYTORCH_IN_FLOAT64 = {"sum"}
BUILT_ON_THEM = {"matmul", "__rmatmul__", "einsum", "inner", "tensordot", "linalg.multi_dot"}
BUILT_ON_THEM |= {"masked.softmax", "masked.log_softmax", "masked.softmin"}
BUILT_ON_THEM |= {f"nn.functional.{name}" for name in ("linear", "softmin", "cross_entropy")}
BUILT_ON_THEM |= {
    f"nn.functional.{name}" for name in ("bilinear", "l1_loss", "layer_norm", "rms_norm")
}
DEVICE = "cuda"


def call(function, sample, convert, trained=False, **options):
    """The result on converted copies of the sample's tensors, and then its gradients."""
    leaves = []

    def prepare(tensor):
        tensor = copy.deepcopy(tensor)
        if tensor.is_floating_point():
            leaves.append(tensor := convert(tensor).requires_grad_(trained))
        return tensor

    given = (sample.input, sample.args, sample.kwargs)
    first, args, kwargs = tree_map_only(torch.Tensor, prepare, given)
    result = function(first, *args, **kwargs, **options)
    if not trained:
        return [result]
    weights = torch.arange(result.numel(), device=DEVICE).view(result.shape) % 5 - 1
    gradients = torch.autograd.grad(result, leaves, weights.to(result), materialize_grads=True)
    return [result.detach(), *gradients]


def unchanged(tensor):
    return tensor


def compare(got, theirs, truth):
    """Our result must have PyTorch's form, and at most 4 times its error plus two roundings."""
    assert (got.shape, got.dtype) == (theirs.shape, theirs.dtype), "another shape or dtype"
    finite = theirs.isfinite()
    torch.testing.assert_close(got[~finite], theirs[~finite], equal_nan=True)
    if finite.any():
        ours, allowed = ((x.double() - truth)[finite].abs().max() for x in (got, theirs))
        allowed = 4 * allowed + 2 * torch.finfo(got.dtype).eps * truth[finite].abs().max()
        assert ours <= allowed, f"an error of {ours:.3g}, where {allowed:.3g} is allowed"


def check_sample(op, sample):
    if (
        any(value is torch.float64 for value in (*sample.args, *sample.kwargs.values()))
        and op.name not in LEFT_TO_PYTORCH_IN_FLOAT64
    ):
        check_refused(op, sample)
        return
    trained = op.supports_autograd and "weight" not in sample.kwargs  # a loss's class weights
    theirs = call(op.op, sample, unchanged, trained)
    truth = call(op.op, sample, torch.Tensor.double, trained)
    with ops.set_batch_invariant_mode():
        got = call(op.op, sample, unchanged, trained)
        forms = []
        if op.supports_out and op.name in ROUTED:
            forms += call(op.op, sample, unchanged, out=torch.full_like(theirs[0], torch.nan))
            forms += call(op.op, sample, unchanged, out=theirs[0].new_empty(0))
        if op.inplace_variant and sample.input.shape == theirs[0].shape:
            forms += call(op.inplace_variant, sample, unchanged)
    for triple in zip(got, theirs, truth, strict=True):
        compare(*triple)
    for form in forms:
        compare(form, theirs[0], truth[0])


def check_refused(op, sample):
    errors = RuntimeError, IndexError, TypeError, ValueError
    with ops.set_batch_invariant_mode(), pytest.raises(errors):
        op.op(sample.input, *sample.args, **sample.kwargs)


def checks_of(op):
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        for sample in (
            op.reference_inputs(DEVICE, dtype) if op.supports_dtype(dtype, DEVICE) else ()
        ):
            yield check_sample, sample
            yield check_sample, sample.noncontiguous()
    for bad in op.error_inputs(DEVICE) if op.error_inputs_func else ():
        yield check_refused, bad.sample_input


def main():
    chosen = [op for op in op_db if op.name in ROUTED | BUILT_ON_THEM]
    assert {op.name for op in chosen} == ROUTED | BUILT_ON_THEM
    count = failures = 0
    for op in chosen:
        for check, sample in checks_of(op):
            count += 1
            try:
                check(op, sample)
            except (Exception, pytest.fail.Exception) as error:
                failures += 1
                print(f"{op.name}: {error!r:.200}\n  {sample.summary():.300}")
    print(f"{failures} of {count} samples of {len(chosen)} operators failed")
    sys.exit(bool(failures) or count < 1000)


if __name__ == "__main__":
    main()
