"""Presents a format's function as a model, so that later stages need not know how it is called."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from kernelgate.errors import InputError
from kernelgate.problem.pyfile import as_input_error, import_file
from kernelgate.problem.symbol import Candidate, InMemory, NoModelError, Symbol
from kernelgate.problem.tracebacks import describe
from kernelgate.record import Status, VerdictError, needs_gpu, warn
from kernelgate.torch_errors import lacks_gpu

# Makes a model of a function. It is sent to the workers, so it must be picklable.
Convention = Callable[[Callable[..., Any]], type[nn.Module]]


@dataclass(frozen=True)
class Adapted(Symbol):
    """A function that is called by `convention`. If `implied`, the user named only its file."""

    convention: Convention
    implied: bool = True

    def __str__(self) -> str:
        return str(self.source) if self.implied else super().__str__()

    def model(
        self, load: Callable[[Path], ModuleType] = import_file, any_class: bool = False
    ) -> type[nn.Module]:
        if not callable(function := self.find(load)):
            raise NoModelError(f"`{self.name}` in {self.source} must be a function")
        return self.convention(function)

    def entry(self) -> tuple[Path, str] | None:
        return (self.source, self.name) if isinstance(self.source, Path) else None


def entry_of(candidate: Candidate) -> tuple[Path, str] | None:
    """Returns the candidate's Python file and the name of its function, if it has such a file."""
    return candidate.entry() if isinstance(candidate, Adapted) else None


def adapt(candidate: Candidate, convention: Convention, usual_name: str) -> Symbol:
    """Adapts a named function, a Python callable, or a file's function `usual_name`."""
    if isinstance(candidate, Adapted):
        return candidate
    if isinstance(candidate, InMemory):
        return replace(candidate, target=convention(candidate.target))
    if isinstance(candidate, Symbol):
        return Adapted(candidate.source, candidate.name, convention, implied=False)
    return Adapted(candidate, usual_name, convention)


def unsupported(why: str) -> VerdictError:
    return VerdictError(Status.NOT_RUN, warn("unsupported", why))


def import_reference(file: Path, where: str, *functions: str) -> ModuleType:
    """Imports a reference that must define `functions`. If it needs a GPU, that is no bad input."""
    try:
        with as_input_error(f"{where}:", file):
            module = import_file(file)
    except InputError as error:
        if error.__cause__ and lacks_gpu(error.__cause__):
            raise needs_gpu(f"the reference cannot load: {describe(error.__cause__)}") from None
        raise
    for name in (name for name in functions if not callable(getattr(module, name, None))):
        raise InputError(f"{where}: it must define the function `{name:.60}`")
    return module


def loads_here(load: Callable[[], object]) -> bool:
    """Whether a reference loads on this machine. One that is malformed raises `InputError`."""
    try:
        load()
    except VerdictError:
        return False
    return True
