"""Finds the way in which a candidate for a problem file must get its weights.

A candidate may rely on the reference's state being copied into it, or may fold and pack its own
weights, which a copy would spoil. Only its results tell which, so the ways are tried in turn.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar, get_args

from kernelgate.correctness.probes import Probe
from kernelgate.correctness.runner import Attempt, Runner
from kernelgate.correctness.snapshot import Snapshot
from kernelgate.record import Loading

ProgressT = TypeVar("ProgressT")

_NEARER = 0.99  # a smaller change of the error may come from the order of atomic adds


def with_best_loading(
    runner: Runner, probes: Sequence[Probe], run: Callable[[], tuple[ProgressT, Attempt | None]]
) -> tuple[ProgressT, Attempt | None]:
    """Calls `run`, which runs the `probes` up to the first failure, until some way passes them all.

    If no way does, returns the run that got furthest. The pool keeps the way that was chosen, so
    all later stages use it.
    """
    pool, best = runner.context.pool, run()
    usual = chosen = pool.loading
    if (first := best[1]) is None or not _may_come_from_loading(runner, first):
        return best
    failed = first
    for loading in (one for one in get_args(Loading) if one != usual):
        pool.set_loading(loading)
        # One trial shows whether this way gets any further, or at least nearer to the truth.
        again = runner.attempt(failed.probe)
        if not (again.passed or _error(again) < _NEARER * _error(failed)):
            continue
        if (other := run())[1] is None:
            # A kernel that fails now and then must not pass by getting a second run.
            pool.set_loading(usual)
            if (repeat := run()[1]) and repeat.probe.name == first.probe.name:
                best, chosen = other, loading
            break
        if _progress(other[1], probes) > _progress(failed, probes):
            best, failed, chosen = other, other[1], loading
    pool.set_loading(chosen)
    return best


def for_script(failure: Snapshot, loading: Loading) -> Snapshot:
    """Returns a failure as `--save` stores it, since its script copies all the state it has."""
    if loading != "as_built":
        return failure
    in_one_call = failure.in_one_call and not failure.draw.redrawn
    draw = replace(failure.draw, state={})
    return replace(failure, draw=draw, in_one_call=in_one_call, own_weights=True)


def _may_come_from_loading(runner: Runner, failed: Attempt) -> bool:
    context = runner.context
    if not context.problem.is_problem_file or failed.code not in ("wrong_value", "not_finite"):
        return False
    if failed.probe.trial.variation.later_calls:  # a new instance would only hide the fault
        return False
    return bool(context.problem.draw(failed.probe.trial, context.device).state)


def _progress(failed: Attempt, probes: Sequence[Probe]) -> tuple[int, float]:
    names = [one.name for probe in probes for one in probe.with_milder()]
    return names.index(failed.probe.name), -_error(failed)


def _error(attempt: Attempt) -> float:
    errors = [math.inf if one.not_finite else one.error.mean_abs for one in attempt.record.outputs]
    return sum(errors) if errors else math.inf
