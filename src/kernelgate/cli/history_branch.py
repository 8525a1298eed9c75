"""Implements `history pull` and `history push`."""

from pathlib import Path

from kernelgate.cli.output import Output
from kernelgate.git import Repository
from kernelgate.history.branch import Branch, runs_in
from kernelgate.record import Verdict, warn
from kernelgate.report.terminal import findings_text
from kernelgate.text import harmless


def pull(out: Output, folder: Path, remote: str, name: str) -> None:
    branch = Branch(Repository.here(), remote, name)
    count, damaged = branch.pull(folder)
    _finish(out, damaged, f"kernelgate history pull: {_runs(count)} from {branch}")


def push(out: Output, folder: Path, remote: str, name: str) -> None:
    branch = Branch(Repository.here(), remote, name)
    runs, damaged = runs_in(folder)
    left_out = [f"{message}. It was left out." for message in damaged]
    _finish(out, left_out, f"kernelgate history push: {_runs(branch.push(runs))} to {branch}")


def _finish(out: Output, damaged: list[str], last_line: str) -> None:
    """Prints the result. A damaged file is only a warning here: `history check` fails on it."""
    findings = tuple(warn("damaged_file", message) for message in damaged)
    print(*filter(None, [findings_text(findings)]), harmless(last_line), sep="\n")
    out.json_text = Verdict(findings=findings).model_dump_json(indent=2)


def _runs(count: int) -> str:
    return f"{count} new run{'s' * (count != 1)}"
