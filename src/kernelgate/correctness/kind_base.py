"""Makes the probes that belong to a kind, which a key of `domain` promises or turns off."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from torch import Tensor

from kernelgate.correctness.probes import Probe, ProbeBase, listed
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.domain import Change, Domain, Kind, Variation
from kernelgate.problem.special_values import Pattern
from kernelgate.problem.strides import has_strides
from kernelgate.threads import SMALL_TRIAL_BYTES
from kernelgate.worker.protocol import Conditions

FEWER_ROWS = "fewer_rows"
SOME_STEPS = 67  # of a jittered size: more than a usual tile, and still cheap
_MOST_GROWN_BYTES = 1 << 26
_FEWEST_ROWS = 16  # enough for each pattern


class KindBase(ProbeBase):
    """`first` is the case's first trial."""

    def __init__(self, problem: Problem, first: TrialData, domain: Domain) -> None:
        super().__init__(first.trial, first.sizes, domain)
        self.problem, self.draw = problem, first
        self.tensors = {n: one for n, one in first.inputs.items() if isinstance(one, Tensor)}
        # For random outputs, `replay` may be able to recover the noise only in the plain trials.
        case = problem.cases[first.trial.case]
        self.differentiable = () if problem.randomness else case.differentiable
        # The batch is the first axis of the first input, if that size may change.
        rows = next((len(one) for one in self.tensors.values() if one.dim()), None)
        self.batch = next((s for s in domain.sizes if first.sizes[s.names[0]] == rows), None)

    def is_on(self, kind: Kind | None) -> bool:
        return kind is None or self.domain.kinds.get(kind) not in (False, ())

    def inputs(self, kind: Kind, usual: Sequence[str]) -> list[str]:
        """Returns the inputs that `domain` names for this kind, or else the usual ones."""
        written = self.domain.kinds.get(kind)
        names = written if isinstance(written, tuple) else usual
        return [n for n in names if n in self.tensors and has_strides(self.tensors[n])]

    def probe(
        self, name: str, kind: Kind, what: str, variation: Variation, usual: bool = False
    ) -> Probe:
        """`usual` says whether it is promised when `domain` does not have the kind."""
        promised = bool(self.domain.kinds.get(kind, usual))
        return Probe(
            self.trial(name, variation), code=kind, what=what, promised=promised, kind=kind
        )

    def changing(
        self, name: str, kind: Kind, what: str, patterns: Mapping[str, Pattern], usual: bool = False
    ) -> Probe:
        changes = {
            one: Change(pattern=replace(pattern, seed=self.draw.trial.seed_for(f"{name} {one}")))
            for one, pattern in patterns.items()
        }
        what = f"{listed(patterns)} {what}"
        probe = self.probe(name, kind, what, Variation(values=changes), usual)
        # One call shows the outputs and the gradients. A promise gets a call for inference too.
        return (
            probe
            if probe.promised
            else self._on_fewer_rows(replace(probe, wrt=self.differentiable))
        )

    def _on_fewer_rows(self, probe: Probe) -> Probe:
        """Cuts a large batch, for a candidate that has passed with other batch sizes."""
        shown_by = [FEWER_ROWS]
        if self.batch:
            shown_by = [f"{edge}_{self.batch.names[0]}" for edge in ("smallest", "past_tile")]
        return replace(probe, cheaper=self.fewer_rows, shown_by=tuple(shown_by))

    @cached_property
    def fewer_rows(self) -> dict[str, int]:
        """Smaller sizes for a large batch whose size is not declared, if there is one."""
        first = next((one for one in self.tensors.values() if one.dim()), None)
        large = self.draw.nbytes >= SMALL_TRIAL_BYTES
        if self.domain.declared or not large or first is None or first.dim() < 2:
            return {}
        names = [name for name, extent in self.draw.sizes.items() if extent == len(first)]
        count = max(-(-_FEWEST_ROWS // max(first.shape[1:-1].numel(), 1)), 2)
        leading = [name for name in names if name.endswith(".0")]
        # Another axis of this length is the same size, unless a weight explains its length.
        is_batch = count < len(first) and (leading == names or not self.batch)
        return dict.fromkeys(leading, count) if is_batch else {}

    def matrices(self) -> list[str]:
        """The inputs of any values that have rows. A weight vector of zeros would hide a fault."""
        names = self.domain.any_values
        return [name for name in names if self.tensors[name].dim() > 1] or list(names)

    @property
    def has_own_spec(self) -> bool:
        """Whether a user named the sizes, and the outputs are not random.

        A problem of another benchmark is only ever called on the inputs that it defines.
        """
        return self.domain.declared and not (self.problem.grader or self.problem.randomness)

    def unusual(self, name: str, kind: Kind, what: str, variation: Variation) -> Probe:
        """Returns a probe of a call that the spec does not describe, and a kernel may refuse."""
        promised = bool(self.domain.kinds.get(kind))
        variation = replace(variation, loose=not promised or variation.changes_dtypes)
        probe, conditions = (
            self.probe(name, kind, what, variation),
            Conditions(limited=not promised),
        )
        return replace(probe, conditions=conditions, may_refuse=True, few_cases=True)

    def can_afford(self, probe: Probe) -> bool:
        """Whether the sizes that a probe starts from leave a large case's inputs no larger."""
        own, sizes = self.draw.sizes, probe.trial.variation.sizes
        factor = math.prod(max(extent / max(own[name], 1), 1) for name, extent in sizes.items())
        return factor == 1 or self.draw.nbytes * factor <= _MOST_GROWN_BYTES

    def all_at(self, steps: int) -> dict[str, int]:
        """Returns the jittered sizes, each at this many of its steps if the spec allows that."""
        free = self.domain.sizes
        sizes = {name: max(steps * one.step, one.smallest) for one in free for name in one.names}
        return sizes if self.domain.can_draw(sizes) else self.sizes_up_to(steps)

    def sizes_up_to(self, most: int) -> dict[str, int]:
        """Returns the jittered sizes, each cut to `most` of its steps if the spec allows that."""
        sizes = dict(self.usual)
        for size in self.domain.sizes:
            extent = max(min(sizes[size.names[0]], most * size.step), size.smallest)
            if self.domain.can_draw(cut := sizes | dict.fromkeys(size.names, extent)):
                sizes = cut
        return sizes
