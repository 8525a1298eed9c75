"""Implements the commands on one version of a kernel: each calls the library and prints."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import typer

from kernelgate.cli.output import Output, command_output, exit_code_of
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import describe_gpu
from kernelgate.pipeline.outcome import exit_code
from kernelgate.record import Record, as_part
from kernelgate.report import profile, terminal
from kernelgate.session import tasks
from kernelgate.session.options import Options, parse_options
from kernelgate.settings import precision
from kernelgate.shard import parse_shard
from kernelgate.spec.discovery import require_distinct_names
from kernelgate.spec.suite import find_specs
from kernelgate.text import harmless


@contextmanager
def set_up(context: typer.Context, progress: bool = True) -> Iterator[tuple[Output, Options]]:
    """Yields the command's `Output`, and the library's `Options` taken from its parameters."""
    given = {"cases" if name == "case" else name: value for name, value in context.params.items()}
    with command_output(given.get("json"), None, given.get("verbose", 0), progress) as out:
        given["dtype"] = None if given.get("dtype") is None else precision(given["dtype"])
        known = Options.model_fields
        yield out, parse_options({name: given[name] for name in given if name in known}, known)


def run(
    out: Output,
    names: Sequence[str],
    options: Options,
    passed_on: Sequence[str],
    verbosity: int,
    shard: str | None,
    history: Path,
) -> None:
    import pytest  # only this command needs it

    from kernelgate.history.durations import past_durations_s
    from kernelgate.pytest_plugin.launch import run_specs
    from kernelgate.pytest_plugin.run import Run
    from kernelgate.pytest_plugin.sharding import Sharding

    number, count = (1, 1) if shard is None else parse_shard(shard)
    settings, specs = tasks.settings_of(options, options.suite == "nightly"), find_specs(names)
    shared = Run(settings, options.suite, search_s=options.seconds)
    plugins = [Sharding(shared, number, count, past_durations_s(history))] if count > 1 else []
    with tasks.reserve_gpu(settings.device):
        # Loaded here first, so that a bad spec is one plain error and not a failed collection.
        require_distinct_names(specs)
        for spec in specs:
            tasks.open_pipeline(spec, settings)
        code = run_specs(specs, shared, passed_on, verbosity, plugins)
    if code == pytest.ExitCode.USAGE_ERROR:
        raise InputError("pytest refused the arguments after `--`")
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError(f"nothing ran: no case of the suite `{options.suite}` was selected")
    if code == pytest.ExitCode.OK and not shared.record:
        raise MachineError("nothing was checked: pytest ran none of the specs' tests")
    out.code = code
    if record := shared.record:
        record = as_part(record, shared.shard) if shared.shard else record
        out.json_text = record.model_dump_json(indent=2)
        for bad in (one for one in record.findings if one.code == InputError.code):
            print(f"error: {harmless(bad.message)}", file=sys.stderr)
        empty = f"kernelgate: {shared.shard} has no spec, as there are more parts than specs"
        print(empty if shared.is_empty_part else harmless(terminal.last_line(record)))


def check(
    out: Output,
    spec: str,
    candidate: str | None,
    options: Options,
    sizes: Sequence[str],
    verbosity: int,
) -> None:
    options = options.model_copy(update={"trial_sizes": dict(map(_size, sizes))})
    record = tasks.check(tasks.Task(spec, candidate or None, options))
    _finish(out, record, terminal.check_lines(record, every_case=verbosity > 0))


def fuzz(out: Output, spec: str, candidate: str | None, options: Options) -> None:
    record = tasks.fuzz(tasks.Task(spec, candidate or None, options))
    _finish(out, record, terminal.check_lines(record))


def evaluate(out: Output, spec: str, candidate: str, options: Options, verbosity: int) -> None:
    record = tasks.evaluate(tasks.Task(spec, candidate, options))
    every_case = verbosity > 0
    lines = [profile.first_line(record), *terminal.check_lines(record, every_case)]
    speeds = profile.profile_tables(record, every_case)
    speeds += (
        terminal.sweep_lines(record, every_case)
        if speeds
        else terminal.speed_table(record, every_case)
    )
    _finish(out, record, [*lines, *terminal.verdicts_table(record), *speeds])


def audit(out: Output, names: Sequence[str], options: Options) -> None:
    record = tasks.audit(names, options)
    _finish(out, record, [terminal.audit_text(result) for result in record.results])


def lint(out: Output, candidate: str, options: Options) -> None:
    verdict = tasks.lint(tasks.Task(None, candidate, options))
    lines = [terminal.findings_text(verdict.findings), f"kernelgate lint: {verdict.status}"]
    print(*filter(None, lines), sep="\n")
    out.code, out.json_text = exit_code_of(verdict), verdict.model_dump_json(indent=2)


def build(out: Output, names: Sequence[str], options: Options) -> None:
    record = tasks.build(
        names, options.model_copy(update={"seed": 0, "build_timeout": options.timeout})
    )
    _finish(out, record, [terminal.build_text(result) for result in record.results])


def gpu(out: Output) -> None:
    found = describe_gpu()
    print(terminal.gpu_text(found))
    out.json_text = json.dumps(asdict(found), indent=2)


def _finish(out: Output, record: Record, lines: Sequence[str | None]) -> None:
    print(harmless("\n".join([*filter(None, lines), terminal.last_line(record)])))
    out.code, out.json_text = exit_code(record, must_run=True), record.model_dump_json(indent=2)


def _size(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(.+)=([0-9]{1,15})", text)):
        raise InputError(f"--size takes NAME=N, such as batch=33, not {text!r:.60}")
    return found[1], int(found[2])
