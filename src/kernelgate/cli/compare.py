"""Implements `compare` and `bisect`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kernelgate.cli.output import Output, exit_code_of
from kernelgate.cli.revisions import TimingOptions
from kernelgate.compare.accepted import Accepted
from kernelgate.compare.comparison import Bisection, Comparison, Side
from kernelgate.compare.files import compare_files
from kernelgate.compare.saved import read_saved
from kernelgate.errors import InputError, MachineError
from kernelgate.git import Commit, Repository
from kernelgate.history.series import read_history
from kernelgate.history.shifts import find_shifts
from kernelgate.record import Finding, Status, warn
from kernelgate.report import comparison as shown
from kernelgate.report.terminal import findings_text
from kernelgate.text import harmless

if TYPE_CHECKING:
    from kernelgate.problem.fields import Suite
    from kernelgate.regression.revisions import Revisions

Range = tuple[str, Commit, Commit]


def compare(
    out: Output,
    base: str,
    head: str | None,
    merge_base: bool,
    everything: bool,
    suite: "Suite",
    timing: TimingOptions,
) -> None:
    if any(map(_is_file, (base, head or ""))):
        if head is None:
            raise InputError(f"{base}: a file can only be compared with another file")
        accepted = Accepted(Repository.around_here())
        found = compare_files(
            read_saved(Path(base)), read_saved(Path(head)), timing.threshold, accepted
        )
    else:
        found = _compare_revisions(base, head, merge_base, everything, suite, timing)
    print(shown.text(found))
    out.code, out.json_text = exit_code_of(found), found.model_dump_json(indent=2)
    out.markdown = shown.summary(found)


def _is_file(name: str) -> bool:
    """Whether an argument is a file of results. A branch wins over a non-JSON file of its name."""
    if name.lower().endswith(".json"):
        return True
    if os.path.isdir(name) or not os.path.exists(name):  # noqa: PTH110, PTH112
        return False
    repository = Repository.around_here()
    return not (repository and repository.has(name))


def _compare_revisions(
    base: str,
    head: str | None,
    merge_base: bool,
    everything: bool,
    suite: "Suite",
    timing: TimingOptions,
) -> Comparison:
    repository = Repository.here()
    old, new = repository.commit(base), repository.commit(head) if head else None
    if merge_base:
        old = repository.merge_base(old, new or repository.commit("HEAD"))
    lines = Accepted(repository, new).since(old)
    with timing.revisions(repository) as revisions:
        builder = replace(revisions, suite=suite, everything=everything).compare(old, new)
    return builder.conclude(
        Side(name=f"the merge base with {base}" if merge_base else base, commit=old),
        Side(name=head or "the working tree", commit=new or repository.working_tree()),
        timing.threshold,
        lines,
    )


def bisect(
    out: Output, ends: tuple[str, str] | Path, name: str | None, timing: TimingOptions
) -> None:
    """Bisects between `ends`: two revisions, or a history folder with open regressions."""
    repository, culprits, errors = Repository.here(), [], list[InputError | MachineError]()
    with timing.revisions(repository) as revisions:
        from kernelgate.regression.bisection import find_culprit

        if isinstance(ends, Path):
            ranges = list(_open_ranges(repository, ends, name))
        else:
            ranges = _slower_ranges(
                revisions, repository.commit(ends[0]), repository.commit(ends[1]), name
            )
        for one in ranges:
            try:
                culprits.append(find_culprit(revisions, *one))
            except (InputError, MachineError) as error:
                errors.append(error)
    if not culprits:
        raise errors[0] if errors else InputError("there is no slowdown to bisect")
    findings: list[Finding] = [warn("not_bisected", str(error)) for error in errors]
    print(*filter(None, [findings_text(findings)]), *map(shown.culprit_text, culprits), sep="\n")
    done = Bisection(status=Status.PASSED, findings=tuple(findings), culprits=tuple(culprits))
    out.json_text = done.model_dump_json(indent=2)


def _slower_ranges(
    revisions: "Revisions", good: Commit, bad: Commit, name: str | None
) -> list[Range]:
    revisions.checkouts.repository.line(good, bad)  # raises if they are in the wrong order
    if name:
        return [(name, good, bad)]
    builder = replace(revisions, costs=False).compare(good, bad)
    return [(one.name, good, bad) for one in builder.benchmarks if one.fails]


def _open_ranges(repository: Repository, folder: Path, name: str | None) -> Iterator[Range]:
    for shift in find_shifts(read_history(folder), Accepted(repository)):
        if shift.state == "open" and name in (None, shift.series.name):
            if commits := shift.commits_in(repository):
                yield shift.series.name, *commits
            else:
                cause = "not bisected, because this repository lacks the code that was timed"
                print(harmless(f"{shift.series.name}: {cause}"))
