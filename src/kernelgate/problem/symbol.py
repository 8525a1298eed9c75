"""Loads a function or a class named as `package.module:name` or `file.py:name` as a model."""

import importlib
import importlib.util
import inspect
import os
import site
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import torch
from torch import nn

from kernelgate.problem.pyfile import import_file

FORMS = "`package.module:function` or `file.py:function`"


class NoModelError(Exception):
    """Raised when the module lacks the name, or its value is not a function or a model class."""


class Function(nn.Module):
    """Wraps a plain function as a model. The constructor's keywords are passed to each call."""

    def __init__(self, /, **keywords: Any) -> None:
        super().__init__()
        self.keywords = keywords


@dataclass(frozen=True)
class Symbol:
    source: Path | str  # a file, or a module's name
    name: str

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"

    def absolute(self) -> Self:
        source = self.source
        return replace(self, source=source.absolute()) if isinstance(source, Path) else self

    @property
    def package(self) -> str | None:
        """The top-level module that holds the code. For `torch.ops.NAME.op`, that is NAME."""
        if isinstance(self.source, Path):
            return None
        parts = f"{self.source}.{self.name}".split(".")
        custom = parts[:2] == ["torch", "ops"] and len(parts) > 2 and parts[2] != "aten"
        return parts[2] if custom else parts[0]

    def model(self, load: Callable[[Path], ModuleType] = import_file) -> type[nn.Module]:
        found: Any = load(self.source) if isinstance(self.source, Path) else self._module()
        parts = self.name.split(".")
        for count, part in enumerate(parts, 1):
            try:
                found = getattr(found, part)
            except AttributeError:
                raise NoModelError(f"{self.source} has no `{'.'.join(parts[:count])}`") from None
        return _as_model(found, str(self))

    def _module(self) -> ModuleType:
        name, package = str(self.source), str(self.package)
        if name.partition(".")[0] == package:
            return importlib.import_module(name)
        if importlib.util.find_spec(package):  # importing it registers the operator
            importlib.import_module(package)
        return torch.ops if name == "torch.ops" else importlib.import_module(name)


@dataclass(frozen=True)
class InMemory(Symbol):
    """A function or a module that the caller passed as an object. It runs in this process."""

    target: Callable[..., Any]
    keywords: tuple[str, ...]  # the inputs' names, if they are passed by name

    @classmethod
    def of(cls, target: Callable[..., Any], keywords: tuple[str, ...] = ()) -> Self:
        owner = getattr(target, "__self__", None)
        if isinstance(owner, nn.Module) and target.__name__ == "forward":
            target = owner
        return cls(getattr(target, "__module__", None) or "", _name_of(target), target, keywords)

    def __str__(self) -> str:
        return self.name.rpartition("<locals>.")[2]

    @property
    def is_module(self) -> bool:
        target = self.target
        return issubclass(target if isinstance(target, type) else type(target), nn.Module)

    def model(self, load: Callable[[Path], ModuleType] = import_file) -> type[nn.Module]:
        """Returns a model class. It copies a module instance, so the caller's is never changed."""
        target, names = self.target, self.keywords

        def by_name(module: nn.Module, args: Any, kwargs: Any) -> Any:
            return (), dict(zip(names, args, strict=True))

        class Copy(nn.Module):
            def __new__(cls, *args: Any, **kwargs: Any) -> Any:
                made: Any = (
                    target(*args, **kwargs) if isinstance(target, type) else deepcopy(target)
                )
                if names:
                    made.register_forward_pre_hook(by_name, with_kwargs=True)
                return made

        return Copy if self.is_module else _as_model(target, str(self), names)


Candidate = Path | Symbol


def parse(text: str, folder: Path) -> Candidate:
    """Parses `source:name` as a `Symbol`, and any other text as a path that need not exist."""
    text = text.replace("\\", "/")
    source, _, name = text.rpartition(":")
    if _is_dotted(name) and not os.path.isfile(folder / text):  # noqa: PTH113 (it never raises)
        if source.endswith(".py"):
            return Symbol(folder / source, name)
        if _is_dotted(source):
            return Symbol(source, name)
    return folder / text


def file_of(candidate: Candidate) -> Path | None:
    source = candidate.source if isinstance(candidate, Symbol) else candidate
    return source if isinstance(source, Path) else None


def with_file(candidate: Candidate, change: Callable[[Path], Path]) -> Candidate:
    if isinstance(candidate, Path):
        return change(candidate)
    file = file_of(candidate)
    return replace(candidate, source=change(file)) if file else candidate


def see_new_packages() -> None:
    """Makes packages that a build has just installed importable.

    Python reads the `.pth` files of editable installs only at start-up.
    """
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    for folder in [*site.getsitepackages(), *own]:
        site.addsitedir(folder)
    importlib.invalidate_caches()


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _name_of(target: Any) -> str:
    if isinstance(target, partial):
        return _name_of(target.func)
    if inspect.ismethod(target) and isinstance(target.__self__, type):  # such as `Norm.apply`
        return f"{target.__self__.__qualname__}.{target.__name__}"
    name = getattr(target, "__name__" if inspect.isbuiltin(target) else "__qualname__", None)
    return name or type(target).__qualname__


def _as_model(found: Any, name: str, keywords: Sequence[str] = ()) -> type[nn.Module]:
    if isinstance(found, type) and issubclass(found, nn.Module):
        return found
    if isinstance(found, type) or not callable(found):
        raise NoModelError(f"{name} must be a function or a torch.nn.Module class")

    class Calling(Function):
        def forward(self, *inputs: Any) -> Any:
            if keywords:
                return found(**dict(zip(keywords, inputs, strict=True)), **self.keywords)
            return found(*inputs, **self.keywords)

    return Calling
