"""Checks calls that were timed, chosen after the fact, by the values sampled from them."""

import random
import time
from collections.abc import Sequence

import torch

from kernelgate.check.bounds import Bounds, Expected
from kernelgate.check.compare import compare
from kernelgate.check.truth import Oracle
from kernelgate.machine import Device
from kernelgate.record import Finding, Status, Verdict
from kernelgate.spec.problem import Problem, Trial, timed_trial
from kernelgate.spec.tensors import bits_of, sample_places
from kernelgate.worker.protocol import TimedCall

# To move the median it must cheat in half its calls, which 12 show in all but 1 run in 4096.
_FEWEST, _MOST, _LIMIT_S = 12, 48, 0.5


def check_timed_calls(
    problem: Problem, first: Trial, device: Device, calls: Sequence[TimedCall]
) -> Verdict:
    if problem.randomness:
        return _unchecked("its outputs are random")
    oracle, domain = Oracle(problem), problem.domain(problem.draw(first, device))
    others = random.SystemRandom().sample(calls[:-1], min(len(calls), _MOST) - 1)
    deadline = time.monotonic() + _LIMIT_S
    for checked, call in enumerate([calls[-1], *others]):
        if checked >= _FEWEST and time.monotonic() > deadline:
            break
        trial = timed_trial(first, domain, call.number)
        seed = trial.seed_for("call")
        oracle.prepare(problem.draw(trial, device), rebuild=False)
        expected = oracle.expect(oracle.reference_answer(seed, ()), seed, ())
        if fault := _fault(call, expected, first.seed_for(f"places {call.number}")):
            oracle.prepare(problem.draw(trial, device), rebuild=False)
            again = oracle.reference_answer(seed, ()).outputs
            if any(compare(*pair)[1] for pair in zip(again, expected, strict=True)):
                return _unchecked("the reference's answer depends on its earlier calls")
            message = f"in timed call {call.number}, {fault}. Each call must do all the work"
            finding = Finding(code="wrong_when_timed", message=message)
            return Verdict(status=Status.INCORRECT, findings=(finding,))
    return Verdict()


def _fault(call: TimedCall, expected: Sequence[Expected], seed: int) -> str | None:
    if len(call.outputs) != len(expected):
        return f"it returned {len(call.outputs)} outputs, not {len(expected)}"
    for bits, wanted in zip(call.outputs, expected, strict=True):
        places = sample_places(wanted.truth, seed)
        if len(bits) != len(places):
            return f"{wanted.name} had the wrong size"
        like = torch.empty(0, dtype=wanted.dtype.to_real(), device=places.device)
        got = places.new_tensor(bits).to(bits_of(like).dtype).view(like.dtype)
        ours, truth, reference = wanted.at(places, got)
        if (bad := ~Bounds(wanted).passes(ours, truth, reference)).any():
            values = f"{ours[bad][0]:.9g} where {truth[bad][0]:.9g} belongs"
            return f"{wanted.name} held {values}; {int(bad.sum())} of {len(bad)} sampled are wrong"
    return None


def _unchecked(why: str) -> Verdict:
    message = f"the timed calls had new values but were not checked: {why}"
    return Verdict(findings=(Finding(code="timed_unchecked", message=message, severity="warning"),))
