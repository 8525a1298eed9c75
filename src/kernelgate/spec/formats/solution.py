"""Reads a solution file, and builds or imports the function that it names."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from kernelgate.errors import InputError
from kernelgate.problem.pyfile import import_file
from kernelgate.problem.symbol import NoModelError
from kernelgate.spec.formats.adapting import Adapted, unsupported
from kernelgate.spec.formats.compiling import LANGUAGES, compile_solution
from kernelgate.spec.formats.json_file import read_json
from kernelgate.spec.formats.schema import BuildSpec, Solution, SourceFile
from kernelgate.spec.formats.unpacking import (
    encoded,
    inner_path,
    read_source,
    require_distinct,
    unpack,
)

# The languages that are written in Python, each with the module that it needs.
_PYTHON = {
    "python": "torch",
    "pytorch": "torch",
    "triton": "triton",
    "cute_dsl": "cutlass",
    "cutile": "cuda.tile",
    "cudnn_frontend": "cudnn",
    "tilelang": "tilelang",
}


@dataclass(frozen=True)
class Signature:
    """Calls a definition's function. Its model takes the inputs, and a buffer for each output.

    The buffers are part of the trial, so they have guard bands, and making them is not timed.
    """

    outputs: tuple[str, ...]
    destinations: bool = False  # the function writes into the buffers

    def __call__(self, function: Callable[..., Any]) -> type[nn.Module]:
        names, destinations, count = self.outputs, self.destinations, len(self.outputs)

        class Model(nn.Module):
            def forward(self, *given: Any) -> Any:
                if destinations:
                    function(*given)
                    return given[-count:]
                return _in_order(function(*given[:-count]), names, given[-count:])

        return Model


def _in_order(result: Any, names: tuple[str, ...], buffers: tuple[torch.Tensor, ...]) -> Any:
    """Returns a tuple of the outputs. A result of another form is left for the check to report."""
    if isinstance(result, dict):
        result = [result[name] for name in names if name in result]
    values = result if isinstance(result, tuple | list) else (result,)
    if len(values) != len(names) or result is None:
        return result
    return tuple(
        buffer.new_tensor(value) if isinstance(value, int | float) else value
        for value, buffer in zip(values, buffers, strict=True)
    )


@dataclass(frozen=True)
class Contents:
    spec: BuildSpec
    files: Mapping[str, bytes]
    entry_file: str
    entry_name: str


@dataclass(frozen=True)
class SolutionFile(Adapted):
    """A candidate whose `source` is a solution file, for the definition called `name`."""

    convention: Signature

    def read(self) -> Contents:
        """Raises `InputError` if the file is malformed. It runs none of the solution's code."""
        solution = read_json(Solution, path := Path(self.source))
        require_distinct([one.path for one in solution.sources], f"{path}: sources.#.path")
        files = {
            one.path: _content(one, path.parent, f"{path}: sources.{index}.path")
            for index, one in enumerate(solution.sources)
        }
        file, _, name = solution.spec.entry_point.partition("::")
        try:
            if not name.isidentifier() or (file := inner_path(file)) not in files:
                raise ValueError("must be FILE::FUNCTION, where FILE is a path in `sources`")
        except ValueError as error:
            raise InputError.at(path, None, f"spec.entry_point: {error}") from None
        return Contents(solution.spec, files, file, name)

    def entry(self) -> tuple[Path, str] | None:
        contents = self.read()
        file = unpack(contents.files) / contents.entry_file
        return (file, contents.entry_name) if file.suffix == ".py" else None

    def model(
        self, load: Callable[[Path], ModuleType] = import_file, any_class: bool = False
    ) -> type[nn.Module]:
        contents = self.read()
        spec, folder = contents.spec, unpack(contents.files)
        languages = [name.lower() for name in spec.languages or [str(spec.language)]]
        if all(name in _PYTHON for name in languages):
            module = _import(contents, folder, [_PYTHON[name] for name in languages])
        elif all(name in LANGUAGES for name in languages):
            module = compile_solution(spec, folder, list(contents.files))
        else:
            raise unsupported(f"kernelgate cannot build a solution in {' and '.join(languages)}")
        if not callable(function := getattr(module, contents.entry_name, None)):
            raise NoModelError(f"{contents.entry_file} has no function `{contents.entry_name}`")
        return replace(self.convention, destinations=spec.destination_passing_style)(function)


def _content(source: SourceFile, folder: Path, where: str) -> bytes:
    file = Path(os.path.realpath(folder / source.path))
    if source.content or (source.content == "" and not file.exists()):
        return encoded(source.content)
    if not file.is_relative_to(folder.resolve()):
        raise InputError(f"{where}: `{source.path}` is a link that leaves the solution's folder")
    return read_source(file, f"{where}: it has no `content`")


def _import(contents: Contents, folder: Path, needed: list[str]) -> ModuleType:
    """Imports the entry file so that both absolute and relative imports find the other files."""
    package = ModuleType(f"kernelgate_solution_{folder.name}")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    sys.path.insert(0, str(folder))
    inner = contents.entry_file.removesuffix(".py").replace("/", ".")
    try:
        return importlib.import_module(f"{package.__name__}.{inner}")
    except ModuleNotFoundError as error:
        declared = {re.split(r"[^\w-]", name)[0] for name in (*needed, *contents.spec.dependencies)}
        if error.name in (*declared, *needed):
            raise unsupported(
                f"the solution needs `{error.name}`, which is not installed"
            ) from None
        raise
