"""Checks a candidate statically: it reads the syntax tree and never runs the code."""

from pathlib import Path

from kernelgate.lint.program import Program
from kernelgate.lint.rules import RULES
from kernelgate.lint.source import read_source
from kernelgate.record import Finding, Status, Verdict

__all__ = ["lint_file"]


def lint_file(path: Path, require_kernel: bool, will_run: bool = False) -> Verdict:
    """Applies every rule to the file. With `will_run`, a run decides whether a kernel is called.

    Raises InputError if the file cannot be read, or is too large to check.
    """
    try:
        program = Program(read_source(path))
    except SyntaxError as error:
        message = f"{type(error).__name__}: {error.msg}. Fix the file so that Python can import it."
        line = max(error.lineno or 1, 1)
        finding = Finding(code="import_error", message=message, file=str(path), line=line)
        return Verdict(status=Status.COMPILE_ERROR, findings=(finding,))
    findings = tuple(
        Finding(
            code=rule.code,
            message=message,
            severity=rule.severity(require_kernel),
            file=str(path),
            line=line,
        )
        for rule in RULES
        if not (will_run and rule.left_to_a_run)
        for line, message in dict(sorted(rule.find(program))).items()
    )
    rejected = any(finding.severity == "error" for finding in findings)
    return Verdict(status=Status.REJECTED if rejected else Status.PASSED, findings=findings)
