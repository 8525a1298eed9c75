"""Checks a kernel from inside your own tests."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import SkipTest

from torch import Tensor

from kernelgate.errors import InputError
from kernelgate.record import NEEDS_GPU, Record, Status, has_finding
from kernelgate.report.repeats import without_repeats
from kernelgate.report.terminal import findings_text
from kernelgate.session.in_process import run_here

__all__ = ["KernelWarning", "assert_correct"]

Inputs = Tensor | Sequence[Any] | Mapping[str, Any]


class KernelWarning(UserWarning):
    """The kernel passed, but fails on inputs that the test did not promise, such as views."""


class _UnmetRequirementError(SkipTest, AssertionError):
    """Test runners show it as skipped. To any other caller it is a failed assertion."""


def assert_correct(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Inputs | Callable[..., Inputs],
    **options: Any,
) -> None:
    """Assert that a kernel computes what its reference computes in float64.

    The kernel runs in this process, on several trials and probes, in poisoned memory between
    guard bands. A failure is shrunk to its smallest sizes. Your tensors, random generators and
    PyTorch switches stay as they were.

    Args:
        candidate: The function or `torch.nn.Module` to check.
        reference: A function or module that gives the right result. A module's parameters are
            copied to those of the candidate that have the same name and shape.
        inputs: A tuple of arguments, a dict of keyword arguments, or a function that makes
            either from the `sizes`. Such a function is called for each trial, and its tensors go
            to the GPU if there is one, unless it or `device` names another device. The dict may
            also declare its tensors as a spec does.
        **options: The keys of a spec, and the options of `kernelgate.check`. The usual ones:
            `sizes`, a dict of the function's arguments, each of which is jittered;
            `jitter`, how far: 0.25, or a dict by size, in which 0 keeps a size fixed;
            `atol` and `rtol`, which by default depend on the dtype;
            `differentiable`, the inputs whose gradients are checked, by default those that
            require one; `in_place`, the inputs that the call changes; `may_overwrite`, those
            that it may use as scratch; `matrix`, lists of sizes, dtypes and other values to sweep;
            `judge`, a function that compares the values; `setup`, one that returns the call;
            `raises`, an exception that the call must raise; `requires`, such as "sm90";
            `views=True` to require strided and misaligned inputs, or False not to try them;
            `seed`, `trial` and `trial_sizes`, which replay a failure.

    Raises:
        AssertionError: The kernel is wrong, or could not be checked. The message has the findings,
            the shrunk sizes and the seed. If `requires` is not met, pytest shows it as a skip.
        InputError: An option is bad, or the reference fails on the inputs.
        MachineError: This machine cannot start the check.

    Warns:
        KernelWarning: The kernel fails on inputs that the options do not promise.

    Example:
        >>> assert_correct(my_softmax, reference, (x,))
        >>> assert_correct(my_softmax, reference, lambda n, d: {"x": torch.randn(n, d)},
        ...                sizes={"n": 64, "d": 1000}, differentiable=["x"], rtol=1e-4)
    """
    __tracebackhide__ = True
    for role, given in (("candidate", candidate), ("reference", reference)):
        if not callable(given):
            raise InputError(f"the {role} must be a function or a module, not {given!r:.60}")
    options["inputs"] = inputs
    try:
        record: Record = run_here("check", reference, candidate, options, "assert_correct(...")
    except InputError as error:
        raise InputError(str(error)) from error.__cause__  # without kernelgate's frames
    if record.status is not Status.PASSED:
        name = record.results[0].candidate
        verdict = (
            "was not checked" if record.status is Status.NOT_RUN else f"failed as {record.status}"
        )
        unmet = "requires" in options and record.status is Status.NOT_RUN
        kind = (
            _UnmetRequirementError if unmet and has_finding(record, NEEDS_GPU) else AssertionError
        )
        findings = without_repeats(record.findings, record.results)
        raise kind(f"{name} {verdict} (seed {record.seed})\n{findings_text(findings)}")
    for finding in record.findings:
        warnings.warn(findings_text([finding]), KernelWarning, stacklevel=2)
