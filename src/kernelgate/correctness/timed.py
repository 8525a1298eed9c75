"""Checks values sampled from timed calls, to catch a candidate that cheats only when timed."""

import random
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from kernelgate.correctness.bounds import Bounds, Expected
from kernelgate.correctness.compare import compare
from kernelgate.correctness.judge import run_judge
from kernelgate.correctness.runner import CheckContext
from kernelgate.correctness.truth import Oracle
from kernelgate.errors import MachineError
from kernelgate.problem.definition import Problem, Trial, TrialData, timed_trial
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.outputs import Layout, in_order, match
from kernelgate.problem.tensors import bits_of, sample_places
from kernelgate.record import CaseCheck, Finding, Status, Verdict, VerdictError, warn
from kernelgate.worker.protocol import TimedCall
from kernelgate.worker.transfer import load_tensors

# To move the median, a candidate must cheat in half its calls. Checking 12 calls misses that in
# 1 run of 4096.
_FEWEST, _MOST, _LIMIT_S = 12, 48, 0.5
# One sampled value in this many may be wrong: over many calls, rounding flips some comparison.
_ONE_TIE_IN = 200
# The root mean square of a few hundred errors may be this many times that of all.
_SAMPLED_RMS_FACTOR = 4


def scalable_inputs(context: CheckContext, first: Trial, checked: CaseCheck) -> tuple[str, ...]:
    """Returns the inputs of a problem file that may be rescaled between timed calls.

    There are none unless the probe with much smaller values has passed.
    """
    took = any(p.name == "scale0" and p.status is Status.PASSED for p in checked.probes)
    if not (took and context.problem.is_problem_file):
        return ()
    return tuple(context.problem.domain(context.problem.draw(first, context.device)).scales)


def check_timed_calls(
    context: CheckContext,
    first: Trial,
    scaled: Sequence[str],
    calls: Sequence[TimedCall],
    folder: Path,
) -> Verdict:
    """Checks the last timed call and a random choice of the others, made after they have run.

    A judge needs whole outputs, which are in `folder` for a random call of some turns.
    """
    problem, oracle = context.problem, Oracle(context.problem)
    if problem.randomness:
        return _unchecked("its outputs are random")

    def answer(trial: Trial) -> tuple[CallResult, list[Expected]]:
        oracle.prepare(problem.draw(trial, context.device), rebuild=False)
        reference = oracle.call_reference(seed := trial.seed_for("call"), ())
        return reference, oracle.expect(reference, seed, ())

    # As in the worker, the first call is the one in which a lazy layer draws its weights.
    earlier, varies = answer(first)[0].outputs, False
    if problem.judge:
        calls = [call for call in calls if (folder / f"{call.number}.pt").is_file()]
        if not calls:
            raise MachineError("the outputs of the timed calls are gone, so they cannot be judged")
    others = random.SystemRandom().sample(calls[:-1], min(len(calls), _MOST) - 1)
    deadline = time.monotonic() + _LIMIT_S
    for checked, call in enumerate([calls[-1], *others]):
        if checked >= _FEWEST and time.monotonic() > deadline:
            break
        reference, expected = answer(trial := timed_trial(first, scaled, call.number))
        varies = varies or _differ(earlier, expected)
        seed = first.seed_for(f"places {call.number}")
        if problem.judge:
            draw, whole = problem.draw(trial, context.device), folder / f"{call.number}.pt"
            fault = _judged_fault(problem, draw, call, load_tensors(whole), reference, expected)
        else:
            fault = _fault(call, reference.layout, expected, seed)
        if fault:
            inputs = list(problem.draw(trial, context.device).inputs.values())
            if _differ(oracle.working.call_with(trial.seed_for("call"), inputs).outputs, expected):
                return _unchecked("the reference's answer depends on its earlier calls")
            message = f"in timed call {call.number}, {fault}. Each call must do all the work"
            finding = Finding(code="wrong_when_timed", message=message)
            return Verdict(status=Status.INCORRECT, findings=(finding,))
    return Verdict() if varies else _unchecked("the correct output is the same for all of them")


def _differ(outputs: Sequence[Tensor], expected: Sequence[Expected]) -> bool:
    pairs = zip(outputs, expected, strict=True)
    return any(got.shape != one.truth.shape or compare(got, one)[1] for got, one in pairs)


def _fault(call: TimedCall, layout: Layout, expected: Sequence[Expected], seed: int) -> str | None:
    if len(call.outputs) != len(expected):
        return f"it returned {len(call.outputs)} outputs, not {len(expected)}"
    try:
        outputs = in_order(call.outputs, match(call.layout, layout))
    except VerdictError as error:
        return str(error)
    for bits, wanted in zip(outputs, expected, strict=True):
        places = sample_places(wanted.truth, seed)
        if len(bits) != len(places):
            return f"{wanted.name} had the wrong size"
        like = torch.empty(0, dtype=wanted.dtype.to_real(), device=places.device)
        got = places.new_tensor(bits).to(bits_of(like).dtype).view(like.dtype)
        ours, truth, reference = wanted.at(places, got)
        bad = (bounds := Bounds(wanted)).shares(ours, truth, reference) > 1
        rms, scale = (_rms(one[~bad]) for one in (ours - truth, truth))
        if rms > _SAMPLED_RMS_FACTOR * bounds.rms * max(scale / (bounds.truth_rms or 1), 1):
            return f"{wanted.name} had an RMS error of {rms:.3g}, and {bounds.rms:.3g} is allowed"
        if bad.sum() > len(bad) // _ONE_TIE_IN:
            values = f"{ours[bad][0]:.9g} and should be {truth[bad][0]:.9g}"
            return f"{wanted.name} was {values}; {int(bad.sum())} of {len(bad)} sampled are wrong"
    return None


def _judged_fault(
    problem: Problem,
    draw: TrialData,
    call: TimedCall,
    outputs: Sequence[Tensor],
    reference: CallResult,
    expected: Sequence[Expected],
) -> str | None:
    try:
        outputs = in_order(outputs, match(call.layout, reference.layout))
    except (VerdictError, IndexError) as error:
        return str(error)
    if [(o.shape, o.dtype) for o in outputs] != [(o.shape, o.dtype) for o in reference.outputs]:
        return "its outputs had other shapes or dtypes"
    got = CallResult(outputs, {}, reference.layout)
    comparisons, findings = run_judge(problem, draw, got, expected)
    findings += [one.finding for one in comparisons if one.finding]
    return findings[0].message if findings else None


def _rms(values: Tensor) -> float:
    return float(values.double().nan_to_num(0, 0, 0).square().mean().sqrt())


def _unchecked(why: str) -> Verdict:
    message = f"the timed calls had new values but were not checked: {why}"
    return Verdict(findings=(warn("timed_unchecked", message),))
