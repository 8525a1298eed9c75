"""Imports the Python files, models and functions that a YAML spec names."""

import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from kernelgate.errors import InputError, MachineError
from kernelgate.machine import why_no_gpu
from kernelgate.problem.pyfile import as_input_error, import_file
from kernelgate.problem.symbol import (
    FORMS,
    Candidate,
    NoModelError,
    Symbol,
    file_of,
    parse,
    with_file,
)
from kernelgate.problem.tracebacks import describe, place_of
from kernelgate.record import needs_gpu
from kernelgate.spec.document import Document, Place
from kernelgate.torch_errors import lacks_gpu

_REFERENCE: Place = ("reference",)


class Sources:
    """Resolves the names in one spec. Each file is imported when it is first needed."""

    def __init__(self, document: Document, reference: str | Symbol) -> None:
        self._document, self.folder = document, document.path.resolve().parent
        self._modules: dict[Path, ModuleType] = {}
        self._reference = (
            self.named(reference, _REFERENCE) if isinstance(reference, str) else reference
        )
        self.reference_file = file_of(self._reference)

    def named(self, text: str, place: Place) -> Candidate:
        found = parse(text, self.folder)
        hint = "" if ".py" in text else f". A function is named as {FORMS}"
        return with_file(found, lambda path: self._existing(path, place, hint))

    def symbol(self, text: str, place: Place) -> Symbol:
        """Names a function without importing it. A bare name is one of the reference's file."""
        if text.isidentifier() and self.reference_file:
            return Symbol(self.reference_file, text)
        if not isinstance(parse(text, self.folder), Symbol):
            raise self._document.error(place, f"must be {FORMS}, not {text!r:.60}")
        symbol = self.named(text, place)
        assert isinstance(symbol, Symbol)
        return symbol

    def reference(self) -> type[nn.Module]:
        named = self._reference
        if isinstance(named, Symbol):
            return self._reference_at(named)
        model = getattr(self._module(named, _REFERENCE), "Model", None)
        if not (isinstance(model, type) and issubclass(model, nn.Module)):
            cause = f"{named} must define `Model`, a torch.nn.Module"
            raise self._document.error(_REFERENCE, cause)
        return model

    def rival(self, text: str, place: Place) -> Callable[[], type[nn.Module]]:
        """Returns a function that imports the rival.

        Only the rival's own worker calls it, since the import may fail for lack of a package, or
        may change PyTorch's settings.
        """
        if not isinstance(parse(text, self.folder), Symbol):
            cause = f"must be `file.py:Class`, {FORMS}, not {text!r:.60}"
            raise self._document.error(place, cause)
        symbol = self.named(text, place)
        assert isinstance(symbol, Symbol)

        def load() -> type[nn.Module]:
            try:
                return symbol.model()
            except NoModelError as error:
                # Another version of an installed package may have it.
                kind = InputError if file_of(symbol) else MachineError
                raise kind(f"{self._document.where(place)} {error}") from None
            except ImportError as error:
                raise MachineError(f"it needs a package: {describe(error)}") from None
            except (Exception, SystemExit) as error:
                file, line = place_of(error, file_of(symbol)) or (symbol.source, 1)
                raise MachineError(f"{file}:{line}: {describe(error)}") from None

        return load

    def function(self, name: str, place: Place) -> Callable[..., Any]:
        file, _, function = name.rpartition(":")
        path = self.reference_file
        if file:
            path = self._existing(self.folder / file.replace("\\", "/"), place)
        if path is None:
            cause = f"the reference has no file in which to find `{name}`; write `file.py:{name}`"
            raise self._document.error(place, cause)
        found: Callable[..., Any] | None = getattr(self._module(path, place), function, None)
        if not callable(found):
            raise self._document.error(place, f"{path} has no function `{function}`")
        return found

    def _reference_at(self, symbol: Symbol) -> type[nn.Module]:
        try:
            with as_input_error(self._document.where(_REFERENCE), self.reference_file):
                try:
                    return symbol.model(lambda path: self._module(path, _REFERENCE))
                except NoModelError as error:
                    raise self._document.error(_REFERENCE, str(error)) from None
        except InputError as error:
            if symbol.package and error.__cause__ and lacks_gpu(error.__cause__) and why_no_gpu():
                raise needs_gpu(f"the reference needs a GPU: {describe(error.__cause__)}") from None
            raise

    def _module(self, path: Path, place: Place) -> ModuleType:
        if path not in self._modules:
            with as_input_error(self._document.where(place), path):
                self._modules[path] = import_file(path)
        return self._modules[path]

    def _existing(self, path: Path, place: Place, hint: str = "") -> Path:
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on some bad names)
            raise self._document.error(place, f"no such file: {path}{hint}")
        # A relative path is preferred, so that records and commands work on another machine.
        path = path.resolve()
        return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
