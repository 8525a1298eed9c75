"""Finds the way in which a candidate for a problem file must get its weights.

A candidate may rely on the reference's state being copied into it, or may fold and pack its own
weights, which a copy would spoil. Only its results tell which, so the ways are tried in turn.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, get_args

from kernelgate.correctness.probes import Probe
from kernelgate.correctness.runner import Attempt, Runner
from kernelgate.correctness.snapshot import Snapshot
from kernelgate.record import Finding, Loading, Verdict

ProgressT = TypeVar("ProgressT")

_NEARER = 0.99  # a smaller change of the error may come from the order of atomic adds
_UNCLEAR = "loading_unclear"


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
    failed, attempts = first, {usual: first}
    for loading in (one for one in get_args(Loading) if one != usual):
        pool.set_loading(loading)
        # One trial shows whether this way gets any further, or at least nearer to the truth.
        attempts[loading] = again = runner.attempt(failed.probe)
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
    if best[1] and failed.probe.name == probes[0].name:
        return best[0], replace(failed, other_loading=_other_loading(attempts, chosen))
    return best


def for_script(failure: Snapshot, verdict: Verdict, loading: Loading) -> Snapshot:
    """Returns a failure as `--save` stores it, without state that its script must never copy."""
    both = any(finding.code == _UNCLEAR for finding in verdict.findings)
    if loading != "as_built" and not both:
        return failure
    return replace(
        failure,
        draw=failure.draw if both else replace(failure.draw, state={}),
        in_one_call=failure.in_one_call and not failure.draw.redrawn,
        own_weights=True,
        copies_state=loading != "as_built",
    )


def _other_loading(attempts: Mapping[Loading, Attempt], chosen: Loading) -> Finding | None:
    """Describes the failure in the other way, if all ways fail the same trial and they differ.

    The nearer result may then be the wrong way's, since the candidate's own fault may be large.
    """
    errors = {way: _error(one) for way, one in attempts.items() if one.has_wrong_values}
    if len(errors) < len(get_args(Loading)):
        return None
    same = {
        way for way in errors if math.isclose(errors[way], errors["in_place"], rel_tol=1 - _NEARER)
    }
    if same != {"in_place", "new_instance"}:  # or else the results are equal, or vary by themselves
        return None
    ways = ["the reference's weights copied in", "the weights that its constructor builds"]
    shown, other = ways[::-1] if chosen == "as_built" else ways
    seen = attempts["in_place" if chosen == "as_built" else "as_built"].verdict.findings[0].message
    message = f"that is the result with {shown}. With {other}, {seen.splitlines()[0]}"
    return Finding(code=_UNCLEAR, message=message)


def _may_come_from_loading(runner: Runner, failed: Attempt) -> bool:
    context = runner.context
    if not context.problem.is_problem_file or not failed.has_wrong_values:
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
