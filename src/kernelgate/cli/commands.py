"""What each command does."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

from kernelgate.cli.output import Output, session
from kernelgate.errors import InputError
from kernelgate.flow.gate import Gate, build_alone
from kernelgate.flow.outcome import exit_code, make_record
from kernelgate.flow.settings import Settings, make_settings
from kernelgate.machine import describe_gpu
from kernelgate.pytest_plugin.launch import run_specs
from kernelgate.pytest_plugin.run import Run
from kernelgate.record import Record
from kernelgate.report import terminal
from kernelgate.spec.problem import Case, Problem
from kernelgate.spec.schema import Suite
from kernelgate.spec.suite import find_spec, find_specs, load_problem
from kernelgate.spec.validation import unknown

__all__ = ["build", "check", "gpu", "make_settings", "run", "session"]

# A build runs several compilers itself.
_CORES_PER_BUILD = 3


def run(
    out: Output, names: Sequence[str], suite: Suite, settings: Settings, passed_on: Sequence[str]
) -> None:
    specs = find_specs(names)
    # Made here first, so that a bad spec is one plain error and not a failed collection.
    gates = [Gate(load_problem(spec), None, settings) for spec in specs]
    if len({gate.problem.name for gate in gates}) < len(gates):
        raise InputError("two of the specs have the same name, so their benchmarks would too")
    shared = Run(settings, suite)
    code = run_specs(specs, shared, passed_on)
    if code == pytest.ExitCode.USAGE_ERROR:
        raise InputError("pytest refused the arguments after `--`")
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError(f"nothing ran: no case of the suite `{suite}` was selected")
    if shared.bad_input:
        raise shared.bad_input
    out.code = code
    if shared.record:
        out.json_text = shared.record.model_dump_json(indent=2)
        print(terminal.last_line(shared.record))


def check(
    out: Output,
    spec: str,
    candidate: str | None,
    case_names: Sequence[str],
    suite: Suite,
    settings: Settings,
) -> None:
    problem = load_problem(find_spec(spec))
    cases = _choose_cases(problem, case_names, suite)
    with closing(Gate(problem, _existing(candidate) if candidate else None, settings)) as gate:
        for case in cases:
            gate.check(case)
    record = make_record([gate.result()], settings)
    lines = [*terminal.accuracy_table(record), terminal.findings_text(record.findings)]
    _finish(out, record, lines)


def build(out: Output, names: Sequence[str], settings: Settings) -> None:
    targets: list[tuple[Path, Path | None]] = []
    specs = [name for name in names if not name.endswith(".py")]
    for spec in find_specs(specs) if specs or not names else []:
        if (candidate := load_problem(spec).candidate) is None:
            raise InputError.at(spec, None, "it names no candidate to build")
        targets.append((candidate, spec))
    targets += [(_existing(name), None) for name in names if name.endswith(".py")]
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // _CORES_PER_BUILD)) as pool:
        results = list(pool.map(lambda pair: build_alone(pair[0], pair[1], settings), targets))
    _finish(out, make_record(results, settings), [terminal.build_text(r) for r in results])


def gpu(out: Output) -> None:
    card = describe_gpu()
    print(terminal.gpu_text(card))
    out.json_text = json.dumps(asdict(card), indent=2)


def _finish(out: Output, record: Record, lines: Sequence[str]) -> None:
    print(*filter(None, lines), terminal.last_line(record), sep="\n")
    out.code, out.json_text = exit_code(record, must_run=True), record.model_dump_json(indent=2)


def _choose_cases(problem: Problem, names: Sequence[str], suite: Suite) -> list[Case]:
    for name in names:
        if name not in problem.cases:
            raise InputError.at(problem.path, None, unknown("case", name, problem.cases))
    in_suite = [case for case in problem.cases.values() if suite in case.suites]
    if not (cases := [problem.cases[name] for name in names] or in_suite):
        raise InputError.at(problem.path, None, f"no case is in the suite `{suite}`")
    return cases


def _existing(name: str) -> Path:
    if not os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on some bad names)
        raise InputError(f"{name}: no such file")
    return Path(name)
