"""Lints a candidate before it is evaluated, whether it is a model or a format's function."""

from pathlib import Path

from kernelgate.correctness.case import scratch_folder
from kernelgate.errors import InputError
from kernelgate.lint import lint_file
from kernelgate.lint.source import MAX_BYTES
from kernelgate.problem.definition import Problem
from kernelgate.problem.symbol import Candidate
from kernelgate.reading import read_up_to
from kernelgate.record import Verdict, warn


def lint_candidate(problem: Problem, candidate: Candidate, require_kernel: bool) -> Verdict:
    if isinstance(candidate, Path):
        return lint_file(candidate, require_kernel, will_run=True)
    if problem.grader and (entry := problem.grader.entry(candidate)):
        return _lint_function(*entry)
    return Verdict(findings=(warn("not_linted", "lint reads only a file that has ModelNew"),))


def _lint_function(file: Path, name: str) -> Verdict:
    """The rules start from `ModelNew`, so they read a copy that gives the function this name.

    Its kernel may be in another file, so only a run decides whether it has one.
    """
    with scratch_folder() as folder:
        copy = folder / "candidate.py"
        copy.write_bytes(read_up_to(file, MAX_BYTES) + f"\nModelNew = {name}\n".encode())
        try:
            verdict = lint_file(copy, require_kernel=False, will_run=True)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(file))) from None
    kept = (one for one in verdict.findings if one.code != "no_kernel")
    findings = tuple(one.model_copy(update={"file": str(file)}) for one in kept)
    return Verdict(status=verdict.status, findings=findings)
