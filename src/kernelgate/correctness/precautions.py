"""Keeps a probe that was never promised from crashing the caller's own process.

A correct kernel may ignore strides, or take its sizes from elsewhere than its tensors. In a worker
its wild accesses are harmless. In the caller's process they must stay within memory that is ours.
"""

from dataclasses import dataclass

from kernelgate.correctness.probes import Probe
from kernelgate.problem.definition import TrialData
from kernelgate.problem.tensors import tensors_in

_MOST_SLACK_BYTES = 1 << 27


@dataclass
class Precautions:
    """Learns from the trials of one case how far a kernel may reach."""

    declared_sizes: bool
    _largest_bytes: int = 0
    _has_indices: bool = False
    _finds_indices: bool = False

    def notice(self, draw: TrialData, output_bytes: int, integer_output: bool = False) -> None:
        self._finds_indices |= integer_output
        self._largest_bytes = max(self._largest_bytes, draw.nbytes, output_bytes)
        self._has_indices |= not all(one.is_floating_point() for one in tensors_in(draw.inputs))

    def slack_bytes(self, probe: Probe) -> int:
        """The unused memory after each tensor: room for doubled strides, or the old sizes."""
        return 2 * self._largest_bytes if self._is_risky(probe) else 0

    def skip_reason(self, probe: Probe) -> str | None:
        view = probe.conditions.view
        if probe.conditions.limited:
            return "it is not promised, and a kernel that does not expect it could end this process"
        if view == "misaligned" and not probe.promised:
            return "it is not promised, and a misaligned load would end this process"
        if probe.kind == "empty_batch" and not probe.promised:
            return "it is not promised, and a division by zero would end this process"
        grows = any(change.factor > 1 for change in probe.trial.variation.values.values())
        if probe.kind == "other_arguments" and grows and not probe.promised:
            return "it is not promised, and a count past the kernel's limit would end this process"
        no_maximum = probe.kind in ("nan", "minus_inf", "plus_inf") and self._finds_indices
        if (no_maximum or probe.kind == "sentinels") and not probe.promised:
            return "it is not promised, and a wrong index would end this process"
        if self._is_risky(probe) and self._has_indices and view != "transposed":
            return "it is not promised, and a misread index would end this process"
        if self.slack_bytes(probe) > _MOST_SLACK_BYTES:
            return "it is not promised, and the tensors are too large to try it safely"
        return None

    def _is_risky(self, probe: Probe) -> bool:
        cut = probe.trial.variation.sizes and not self.declared_sizes
        return bool(cut or (probe.conditions.view and not probe.promised))
