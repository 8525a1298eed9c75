"""Works out how a saved script gets the kernel, the set-up and the judge."""

import ast
import io
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from kernelgate.problem.symbol import Candidate, InMemory, Symbol


@dataclass(frozen=True)
class Import:
    """An expression that gives a function or a model in the script, or "" if there is none."""

    code: str
    file: Path | None = None  # the script runs it with `load`
    package: str | None = None  # importing it registers the operator
    pickled: bytes | None = None
    may_be_model: bool = True
    may_be_apply: bool = True  # that of an autograd function


def import_of(given: Candidate, role: str) -> Import:
    """`role` is the key under which the script finds a pickled one."""
    if isinstance(given, Path):
        return replace(_named(Symbol(given, "ModelNew")), may_be_apply=False)
    if not isinstance(given, InMemory):
        return _named(given)
    if symbol := _symbol_of(given):
        found = _named(symbol)
    elif pickled := portable_pickle(given.target):
        found = Import(f"pickle.loads(saved[{role!r}])", pickled=pickled)
    else:
        found = Import("")
    return replace(found, may_be_model=given.is_module, may_be_apply=given.name.endswith(".apply"))


def portable_pickle(value: object) -> bytes | None:
    """Returns None unless a process without kernelgate could load the value."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if _is_private(str(getattr(part, "__module__", ""))):
                raise pickle.PicklingError
            return NotImplemented

    with suppress(Exception):  # a lambda, a nested function, or an object that holds one
        Pickler(data := io.BytesIO()).dump(value)
        return data.getvalue()
    return None


def own_paths() -> list[str]:
    """The folders that pytest or the user has added to the import path."""
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    return [
        str(one)
        for one in folders
        if not one.is_relative_to(sys.base_prefix) and not one.is_relative_to(sys.prefix)
    ]


def _is_private(module: str) -> bool:
    """Whether this is the main script, kernelgate, or a file that kernelgate has run by path."""
    return module.startswith(("__main__", "kernelgate.", "kernelgate_file_"))


def _named(symbol: Symbol) -> Import:
    source, name = symbol.source, symbol.name
    if isinstance(source, Path):
        file, defined = source.resolve(), _definition(source, name)
        return Import(
            f"load({str(file)!a}).{name}",
            file,
            may_be_model=defined is not ast.FunctionDef and not name.endswith(".apply"),
            may_be_apply=defined is None,
        )
    if f"{source}.{name}".startswith("torch.ops."):
        package = None if symbol.package == "torch" else symbol.package
        return Import(f"{source}.{name}", package=package, may_be_model=False, may_be_apply=False)
    return Import(f"importlib.import_module({source!a}).{name}")


def _definition(file: Path, name: str) -> type[ast.stmt] | None:
    """Whether the file defines the name by `def` or by `class`. The file is not run."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in reversed(ast.parse(file.read_bytes()).body):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
                return type(node)
    return None


def _symbol_of(given: InMemory) -> Symbol | None:
    """Finds the object at the top level of the module that defines it."""
    owner = getattr(given.target, "__self__", None)
    home = str(owner.__module__ if isinstance(owner, type) else given.source)
    # A file that was run twice has other objects in `sys.modules` than the function sees.
    scope = getattr(given.target, "__globals__", {})
    if scope.get("__name__") != home:
        scope = getattr(sys.modules.get(home), "__dict__", {})
    if not (file := scope.get("__file__")):
        return None
    names = [name for name, value in scope.items() if value is given.target]
    with suppress(AttributeError, KeyError):
        first, *rest = given.name.split(".")
        if reduce(getattr, rest, scope[first]) == given.target:
            names.insert(0, given.name)
    if not names:
        return None
    # pytest can import a test file under a name by which no other process finds it.
    found = not _is_private(home) and PathFinder.find_spec(home.partition(".")[0])
    return Symbol(home if found else Path(file), names[0])
