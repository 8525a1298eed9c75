"""Chooses a spec's name, and how it names its functions so that `check` can import them."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from kernelgate.problem.symbol import Symbol
from kernelgate.starter.from_call.document import Entry
from kernelgate.starter.from_call.interception import operator_in
from kernelgate.starter.from_call.job import Job

_GENERIC = ("apply", "default", "forward")


def spec_name(function: Symbol) -> str:
    parts = [part for part in function.name.split(".") if part not in _GENERIC] or [function.name]
    name = operator.partition("::")[2] if (operator := operator_in(function)) else parts[-1]
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return words.removesuffix("_function").strip("_")[:100] or "kernel"


def installed_packages(*symbols: Symbol) -> tuple[str, ...]:
    """Call it before the program runs, since that adds its own folders to `sys.path`."""
    packages = (one.package for one in symbols if one.package)
    return tuple(name for name in packages if name in sys.modules or find_spec(name))


def locate(symbol: Symbol, job: Job) -> Entry:
    if isinstance(symbol.source, Path):
        return Entry(_in_file(symbol.source, symbol, job))
    package = str(symbol.package)  # for an operator, the package that should register it
    if package in job.installed:
        return Entry(str(symbol))
    if (name := operator_in(symbol)) and not symbol.source.startswith(package):
        form = f"MODULE:torch.ops.{name.replace('::', '.')}"
        guess = f"no package {package} is installed. Install it, or name the operator as {form}"
        return Entry(str(symbol), guess, is_placeholder=True)
    # Only the program's own `sys.path` had the package. A script's module is not loaded by name.
    named = getattr(sys.modules.get(symbol.source), "__file__", None)
    file = Path(named or f"{symbol.source.replace('.', '/')}.py").resolve()
    own_import = rf"^\s*(from\s+(\.|{package}\b)|import\s.*\b{package}\b)".encode()
    is_source = file.suffix == ".py" and file.is_file()
    if is_source and not re.search(own_import, file.read_bytes(), re.MULTILINE):
        return Entry(
            _in_file(file, symbol, job), f"named by its file, as {package} is not installed"
        )
    guess = f"{package} is not installed. Install it, or put its parent folder on PYTHONPATH"
    return Entry(str(symbol), guess, is_placeholder=True)


def _in_file(file: Path, symbol: Symbol, job: Job) -> str:
    return f"{os.path.relpath(file.resolve(), job.specs)}:{symbol.name}"
