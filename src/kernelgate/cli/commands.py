"""What each command does."""

import json
import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

from kernelgate.cli.output import Output, session
from kernelgate.errors import ExitCode, InputError, MachineError
from kernelgate.lint import lint_file
from kernelgate.machine import describe_gpu
from kernelgate.pipeline import evaluation
from kernelgate.pipeline.audit import audit as audit_spec
from kernelgate.pipeline.outcome import exit_code, make_record
from kernelgate.pipeline.stages import Pipeline, build_alone
from kernelgate.problem.fields import Suite
from kernelgate.problem.symbol import Candidate, Symbol, parse, with_file
from kernelgate.pytest_plugin.launch import run_specs
from kernelgate.pytest_plugin.run import Run
from kernelgate.record import Record
from kernelgate.report import profile, terminal
from kernelgate.report.text import harmless
from kernelgate.settings import Settings, make_settings
from kernelgate.spec.discovery import require_distinct_names
from kernelgate.spec.suite import choose_cases, find_spec, find_specs, load_problem

__all__ = ["audit", "build", "check", "evaluate", "gpu", "lint", "make_settings", "run", "session"]

# A build runs several compilers itself.
_CORES_PER_BUILD = 3


def run(
    out: Output, names: Sequence[str], suite: Suite, settings: Settings, passed_on: Sequence[str]
) -> None:
    specs = find_specs(names)
    # Made here first, so that a bad spec is one plain error and not a failed collection.
    require_distinct_names(specs)
    for spec in specs:
        Pipeline(load_problem(spec), None, settings)
    shared = Run(settings, suite)
    code = run_specs(specs, shared, passed_on)
    if code == pytest.ExitCode.USAGE_ERROR:
        raise InputError("pytest refused the arguments after `--`")
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError(f"nothing ran: no case of the suite `{suite}` was selected")
    if code == pytest.ExitCode.OK and not shared.record:
        raise MachineError("nothing was checked: pytest ran none of the specs' tests")
    out.code = code
    if shared.record:
        out.json_text = shared.record.model_dump_json(indent=2)
        for bad in (one for one in shared.record.findings if one.code == InputError.code):
            print(f"error: {harmless(bad.message)}", file=sys.stderr)
        print(harmless(terminal.last_line(shared.record)))


def check(
    out: Output,
    spec: str,
    candidate: str | None,
    case_names: Sequence[str],
    suite: Suite,
    settings: Settings,
    trial: str | None,
    sizes: Sequence[str],
) -> None:
    problem = load_problem(find_spec(spec), settings.dtype)
    cases = choose_cases(problem, case_names, suite)
    if (trial or sizes) and len(cases) > 1:
        raise InputError("--trial and --size need one case: name it with --case")
    with closing(
        Pipeline(problem, _candidate(candidate) if candidate else None, settings)
    ) as pipeline:
        for case in cases:
            if trial or sizes:
                pipeline.replay(case, trial or "0", dict(map(_size, sizes)))
            else:
                pipeline.check(case)
        if settings.sanitize:
            pipeline.sanitize(cases)
    record = make_record([pipeline.complete_result()], settings)
    _finish(out, record, terminal.check_lines(record))


def evaluate(
    out: Output,
    spec: str,
    candidate: str,
    case_names: Sequence[str],
    suite: Suite,
    settings: Settings,
    require_kernel: bool,
) -> None:
    problem = load_problem(find_spec(spec), settings.dtype)
    cases = choose_cases(problem, case_names, suite)
    record = evaluation.evaluate(problem, _candidate(candidate), cases, settings, require_kernel)
    lines = [profile.first_line(record), *terminal.check_lines(record)]
    speeds = profile.profile_tables(record) or terminal.speed_table(record)
    _finish(out, record, [*lines, *terminal.verdicts_table(record), *speeds])


def audit(out: Output, names: Sequence[str], suite: Suite, settings: Settings) -> None:
    problems = [load_problem(spec, settings.dtype) for spec in find_specs(names)]
    results = [audit_spec(one, choose_cases(one, (), suite), settings) for one in problems]
    _finish(out, make_record(results, settings), [terminal.audit_text(r) for r in results])


def lint(out: Output, candidate: str, require_kernel: bool) -> None:
    verdict = lint_file(_existing(candidate), require_kernel)
    print(
        *filter(None, [terminal.findings_text(verdict.findings)]),
        f"kernelgate lint: {verdict.status}",
        sep="\n",
    )
    out.code = ExitCode.FAILED if verdict.status.against_kernel else ExitCode.PASSED
    out.json_text = verdict.model_dump_json(indent=2)


def build(out: Output, names: Sequence[str], settings: Settings) -> None:
    targets: list[tuple[Candidate, Path | None]] = []
    alone = [n for n in names if n.endswith(".py") or isinstance(parse(n, Path()), Symbol)]
    specs = [name for name in names if name not in alone]
    for spec in find_specs(specs) if specs or not names else []:
        if (candidate := load_problem(spec).candidate) is None:
            raise InputError.at(spec, None, "it names no candidate to build")
        targets.append((candidate, spec))
    targets += [(_candidate(name), None) for name in alone]
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // _CORES_PER_BUILD)) as pool:
        results = list(pool.map(lambda pair: build_alone(pair[0], pair[1], settings), targets))
    _finish(out, make_record(results, settings), [terminal.build_text(r) for r in results])


def gpu(out: Output) -> None:
    card = describe_gpu()
    print(terminal.gpu_text(card))
    out.json_text = json.dumps(asdict(card), indent=2)


def _finish(out: Output, record: Record, lines: Sequence[str | None]) -> None:
    print(harmless("\n".join([*filter(None, lines), terminal.last_line(record)])))
    out.code, out.json_text = exit_code(record, must_run=True), record.model_dump_json(indent=2)


def _size(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(.+)=([0-9]{1,15})", text)):
        raise InputError(f"--size takes NAME=N, such as batch=33, not {text!r:.60}")
    return found[1], int(found[2])


def _candidate(name: str) -> Candidate:
    if isinstance(named := parse(name, Path()), Symbol):
        return with_file(named, lambda path: _existing(str(path)))
    return _existing(name)


def _existing(name: str) -> Path:
    if not os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on some bad names)
        raise InputError(f"{name}: no such file")
    return Path(name)
