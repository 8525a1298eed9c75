"""Implements `history pull` and `history push`."""

from pathlib import Path

from kernelgate.cli.output import Output
from kernelgate.git import Repository
from kernelgate.history.branch import Branch, runs_in
from kernelgate.record import PARTIAL_RUN, Finding, Verdict, warn
from kernelgate.report.terminal import findings_text
from kernelgate.text import harmless


def pull(out: Output, folder: Path, remote: str, name: str) -> None:
    branch = Branch(Repository.here(), remote, name)
    count, damaged = branch.pull(folder)
    findings = [warn("damaged_file", message) for message in damaged]
    _finish(out, findings, f"kernelgate history pull: {_runs(count)} from {branch}")


def push(out: Output, folder: Path, remote: str, name: str) -> None:
    branch = Branch(Repository.here(), remote, name)
    runs, damaged, parts = runs_in(folder)
    left_out = [
        warn(code, f"{message}. It was left out.")
        for code, messages in (("damaged_file", damaged), (PARTIAL_RUN, parts))
        for message in messages
    ]
    _finish(out, left_out, f"kernelgate history push: {_runs(branch.push(runs))} to {branch}")


def _finish(out: Output, findings: list[Finding], last_line: str) -> None:
    """Prints the result. A damaged file is only a warning here: `history check` fails on it."""
    print(*filter(None, [findings_text(findings)]), harmless(last_line), sep="\n")
    out.json_text = Verdict(findings=tuple(findings)).model_dump_json(indent=2)


def _runs(count: int) -> str:
    return f"{count} new run{'s' * (count != 1)}"
