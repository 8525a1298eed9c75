"""The open regressions, gathered by the commits between which they came."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernelgate.history.series import History, Run
from kernelgate.history.shifts import Shift
from kernelgate.history.verdict import judge
from kernelgate.record import Finding
from kernelgate.report.site.contents import Kernel


@dataclass(frozen=True)
class Regression:
    kernel: Kernel
    shift: Shift
    finding: Finding


@dataclass(frozen=True)
class Span:
    good: Run
    suspects: list[Run]  # the runs after it, up to the first that is surely slower
    regressions: list[Regression]  # the worst first


def open_spans(history: History, kernels: Sequence[Kernel]) -> list[Span]:
    """The one with the worst regression comes first."""
    pairs = [(kernel, shift) for kernel in kernels for shift in kernel.regressions]
    pairs.sort(key=lambda pair: -pair[1].ratio)
    findings = judge(history, [shift for _, shift in pairs]).findings
    slower = [finding for finding in findings if finding.code == "slower"]
    spans = defaultdict[tuple[Run, Run], list[Regression]](list)
    for (kernel, shift), finding in zip(pairs, slower, strict=True):
        spans[shift.good, shift.bad].append(Regression(kernel, shift, finding))
    return [Span(good, _suspects(found[0].shift), found) for (good, _), found in spans.items()]


def _suspects(shift: Shift) -> list[Run]:
    runs = shift.series.runs
    return runs[runs.index(shift.good) + 1 : shift.change.last + 1]
