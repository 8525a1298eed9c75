"""Shortens a list of findings in which many cases of a matrix have the same one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kernelgate.record import Benchmark, CaseCheck, Finding, MatrixPoint, Result
from kernelgate.report.sweep import Values, values_by_key
from kernelgate.text import listed

MOST_SHOWN = 3  # cases of one matrix with one code


@dataclass
class _Kind:
    """The findings of one matrix that have the same code and severity."""

    matrix: list[Values]  # of all its cases
    cases: dict[str, Values] = field(default_factory=dict)
    findings: dict[Finding, int] = field(default_factory=dict)  # with the rank of the first case


def without_repeats(findings: Sequence[Finding], results: Iterable[Result]) -> list[Finding]:
    """Keeps each kind of finding for a matrix's first few cases, and adds one for the others."""
    replaced: dict[Finding, Finding] = {}
    for result in results:
        for name, kind in _kinds(result):
            if repeats := [one for one, rank in kind.findings.items() if rank > MOST_SHOWN]:
                replaced |= dict.fromkeys(repeats, _summary(name, kind, repeats[0]))
    kept = [one for one in findings if one not in replaced]
    return [*kept, *dict.fromkeys(replaced[one] for one in findings if one in replaced)]


def repeated_failures(result: Result) -> list[CaseCheck | Benchmark]:
    """Returns the failed parts of matrices whose errors are all among the repeats."""
    kinds = [kind for _, kind in _kinds(result)]
    shown = {one for kind in kinds for one, rank in kind.findings.items() if rank <= MOST_SHOWN}
    return [
        part
        for _, _, part in _parts(result)
        if part.status.against_kernel
        and shown.isdisjoint(one for one in part.findings if one.severity == "error")
    ]


def _parts(result: Result) -> Iterator[tuple[str, MatrixPoint, CaseCheck | Benchmark]]:
    yield from ((one.name, one.matrix, one) for one in result.cases if one.matrix)
    yield from ((one.case, one.matrix, one) for one in result.benchmarks if one.matrix)


def _kinds(result: Result) -> Iterator[tuple[str, _Kind]]:
    matrices = defaultdict[str, dict[str, Values]](dict)
    for case, point, _ in _parts(result):
        matrices[point.name][case] = point.values
    everywhere = {name: list(cases.values()) for name, cases in matrices.items()}
    kinds: dict[tuple[str, str, str], _Kind] = {}
    for case, point, part in _parts(result):
        for finding in part.findings:
            key = point.name, finding.code, finding.severity
            kind = kinds.setdefault(key, _Kind(everywhere[point.name]))
            kind.cases[case] = point.values
            kind.findings.setdefault(finding, len(kind.cases))
    return ((name, kind) for (name, _, _), kind in kinds.items())


def _summary(name: str, kind: _Kind, example: Finding) -> Finding:
    """Counts the cases, and names the keys at only some of whose values they are."""
    own, known = values_by_key(list(kind.cases.values())), values_by_key(kind.matrix)
    only = [
        f"{key} is {listed([str(value) for value in own[key]], 6)}"
        for key in known
        if len(own[key]) < len(known[key])
    ]
    message = f"{len(kind.cases):,} of the {len(kind.matrix):,} cases of {name} have this finding"
    message += f", and the first {MOST_SHOWN} are shown"
    message += f". In those cases {'; '.join(only)}" if only else ""
    return Finding(code=example.code, severity=example.severity, message=message)
