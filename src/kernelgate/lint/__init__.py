"""Checks a candidate statically: it reads the syntax tree and never runs the code."""

from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.lint.cells import TooComplexError
from kernelgate.lint.program import Program
from kernelgate.lint.rules import RULES
from kernelgate.lint.source import read_source
from kernelgate.record import Finding, Status, Verdict

__all__ = ["lint_file"]


def lint_file(path: Path, require_kernel: bool) -> Verdict:
    """Applies every rule to the file, and returns the verdict.

    Raises InputError if the file cannot be read, or is too large or too complex to check.
    """
    try:
        findings = _apply_rules(path, require_kernel)
    except SyntaxError as error:
        message = f"{type(error).__name__}: {error.msg}. Fix the file so that Python can import it."
        line = max(error.lineno or 1, 1)
        finding = Finding(code="import_error", message=message, file=str(path), line=line)
        return Verdict(status=Status.COMPILE_ERROR, findings=(finding,))
    except TooComplexError as error:
        raise InputError.at(path, error.line, str(error)) from None
    rejected = any(finding.severity == "error" for finding in findings)
    return Verdict(status=Status.REJECTED if rejected else Status.PASSED, findings=findings)


def _apply_rules(path: Path, require_kernel: bool) -> tuple[Finding, ...]:
    program = Program(read_source(path))
    return tuple(
        Finding(
            code=rule.code,
            message=message,
            severity=rule.severity(require_kernel),
            file=str(path),
            line=line,
        )
        for rule in RULES
        for line, message in dict(sorted(rule.find(program))).items()
    )
