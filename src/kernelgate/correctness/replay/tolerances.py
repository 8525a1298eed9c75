"""Turns tolerances into the keywords of a saved script's `compare`."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from kernelgate.correctness.bounds import Bounds, Expected
from kernelgate.correctness.judge import run_judge
from kernelgate.correctness.snapshot import Snapshot
from kernelgate.errors import InputError
from kernelgate.problem.definition import Problem


def keywords_of(expected: Expected) -> dict[str, Any]:
    """Returns `atol` and `rtol`, and only those other bounds that apply."""
    bounds, allowance = Bounds(expected), expected.allowance
    keywords: dict[str, Any] = {"atol": bounds.atol, "rtol": bounds.rtol}
    if allowance.steps is not None:
        keywords["steps"] = allowance.steps
    if allowance.relative_rms is not None:
        keywords["rms"] = bounds.rms
    if expected.reference is not None and bounds.takes_reference:
        keywords["reference"] = _wide(expected.reference), bounds.allowed(_wide(expected.truth))
    return keywords


def closes_of(snapshot: Snapshot, problem: Problem) -> list[dict[str, Any]]:
    """Describes each call of `close` that the judge makes when it is given the rounded truth.

    The script gives the same tolerances to its calls, in order, as long as they have the same
    `options`. The list is empty if the judge cannot be followed so.
    """
    assert problem.judge is not None
    judge, options = problem.judge(), []

    def noting(close: Callable[..., bool]) -> Callable[..., bool]:
        def noted(got: Any, truth: Any, output: str | None = None, **bounds: Any) -> bool:
            options.append((output, bounds))
            return close(got, truth, output, **bounds)

        return noted

    @wraps(judge)
    def watched(**given: Any) -> Any:
        options.clear()  # it is first called on the reference's own result
        return judge(**{n: noting(one) if n == "close" else one for n, one in given.items()})

    right = replace(snapshot.reference, outputs=[o.truth.to(o.dtype) for o in snapshot.outputs])
    try:
        made, _ = run_judge(
            replace(problem, judge=lambda: watched), snapshot.draw, right, snapshot.outputs
        )
    except InputError:  # the kernel failed before the judge was first called
        return []
    if len(made) != len(options):
        return []
    return [
        {"options": own, "name": e.name, "truth": e.truth, "bounds": keywords_of(e)}
        for own, e in zip(options, (one.expected for one in made), strict=True)
    ]


def _wide(values: Tensor) -> Tensor:
    real = torch.view_as_real(values) if values.is_complex() else values
    return real.double() if real.is_floating_point() else real.long()
