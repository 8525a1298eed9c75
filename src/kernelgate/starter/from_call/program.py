"""Reads the user's command, and runs it in this process as Python or pytest would."""

import os
import re
import runpy
import shlex
import sys
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, Literal

from kernelgate.errors import InputError
from kernelgate.starter.from_call.job import Program

_PYTHON = re.compile(r"python[\d.]*")
_PYTEST = ("pytest", "py.test")
_TESTS = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py|.*\.py::.*", re.DOTALL)
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_FORMS = "`python demo.py`, `python -m module` or `pytest tests/test_x.py::test_y`"


def starts_program(word: str) -> bool:
    """Returns whether the word begins a command, and is not the folder that `init` writes to."""
    first = word.partition(" ")[0]
    name = Path(first).name
    is_runner = _PYTHON.fullmatch(name) or name in _PYTEST or _VARIABLE.match(first)
    return bool(is_runner or word.endswith(".py") or _TESTS.fullmatch(word))


def parse_program(given: Sequence[str]) -> Program:
    words, variables = list(given), dict[str, str]()
    before_test = words[0].partition("::")[0]
    if len(words) == 1 and " " in before_test and not os.path.lexists(before_test):
        words = _split(words[0])  # the whole command is in quotes
    while words and _VARIABLE.match(words[0]):
        name, _, variables[name] = words.pop(0).partition("=")
    first = words[0] if words else ""
    kind: Literal["script", "module", "code"] = "script"
    if Path(first).name in _PYTEST:
        kind, words = "module", ["pytest", *words[1:]]
    elif _TESTS.fullmatch(first):
        kind, words = "module", ["pytest", *words]
    elif _PYTHON.fullmatch(Path(first).name):
        words = words[2:] if words[1:2] == ["-u"] else words[1:]
        if words[:1] in (["-m"], ["-c"]):
            kind = "module" if words.pop(0) == "-m" else "code"
    elif not first.endswith(".py"):
        words = []
    if not words or words[0].startswith("-"):
        raise InputError(f"`{shlex.join(given)}` cannot be observed. The command must be {_FORMS}")
    if kind == "script" and not os.path.lexists(words[0]):
        raise InputError(f"{words[0]}: no such file")
    return Program(kind=kind, target=words[0], arguments=tuple(words[1:]), variables=variables)


def run_program(program: Program) -> None:
    sys.argv = [program.target, *program.arguments]
    is_script = program.kind == "script"
    sys.path.insert(0, str(Path(program.target).resolve().parent if is_script else Path.cwd()))
    if is_script:
        runpy.run_path(str(Path(program.target).absolute()), run_name="__main__")
    elif program.kind == "code":
        exec(program.target, {"__name__": "__main__"})
    elif program.target == "pytest":
        _run_pytest(program.arguments)
    else:
        runpy.run_module(program.target, run_name="__main__", alter_sys=True)


def _run_pytest(arguments: Sequence[str]) -> None:
    import pytest

    class WithoutXdist:
        """Keeps the tests in this process, even if the project's settings have `-n auto`."""

        @pytest.hookimpl(wrapper=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
            config.option.numprocesses = 0
            return (yield)

    sys.exit(pytest.main(list(arguments), plugins=[WithoutXdist()]))


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return [command]
