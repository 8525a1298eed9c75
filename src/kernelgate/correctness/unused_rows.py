"""Puts NaN in the rows of inputs that a reference does not use, such as the free slots of a cache.

Callers leave such memory unset. A kernel that loads it and multiplies it by zero gives NaN. A few
NaN at random places seldom fall just past the end that a length or an index sets.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kernelgate.correctness.kind_base import KindBase
from kernelgate.correctness.probes import Probe, listed, tried_alone
from kernelgate.problem.definition import Trial
from kernelgate.problem.domain import Change, Variation
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.special_values import Pattern
from kernelgate.problem.tensors import is_wide_float
from kernelgate.threads import SMALL_TRIAL_BYTES

UNUSED_ROWS = "unused_rows"


def unused_rows(base: KindBase) -> Iterator[Probe]:
    """Varies the inputs together, or one at a time if the reference has no answer for that."""
    selects = any(not one.is_floating_point() for one in base.tensors.values())
    is_small = base.draw.nbytes <= SMALL_TRIAL_BYTES
    if not (selects and is_small and base.has_own_spec and base.is_on("nan")):
        return
    floats = (n for n in base.inputs("nan", base.matrices()) if is_wide_float(base.tensors[n]))
    names = [name for name in floats if name not in base.draw.written]
    if names and (probe := _probe(base, UNUSED_ROWS, names)):
        varied = list(probe.trial.variation.values)
        alone = (_probe(base, f"{UNUSED_ROWS}_{name}", [name]) for name in tried_alone(varied))
        yield replace(probe, milder=tuple(filter(None, alone)))


def _probe(base: KindBase, label: str, names: Sequence[str]) -> Probe | None:
    own = Variation(sizes={name: base.draw.sizes[name] for name in base.usual})
    # Each label has its own draw of the indices.
    if not (rows := _find(base, base.trial(label, own), names)):
        return None
    values = {name: Change(pattern=Pattern("unused_rows", numbers=rows[name])) for name in rows}
    what = f"{listed(rows)} had NaN in the rows that the reference does not use"
    probe = base.probe(label, "nan", what, replace(own, values=values))
    return replace(probe, gradients=False, few_cases=True)


def _find(base: KindBase, trial: Trial, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Returns the rows whose gradient is zero, for each input of `names` that also has others."""
    found, runner = {}, ModelRunner(base.problem.reference)
    with suppress(Exception):  # a reference need not have gradients
        runner.prepare(base.problem.draw(trial, base.draw.device))
        for name, gradient in runner.call(trial.seed_for("call"), names).gradients.items():
            used = gradient.ne(0).any(-1).flatten()
            if used.any() and not used.all():
                found[name] = tuple(used.logical_not().nonzero().flatten().tolist())
    return found
