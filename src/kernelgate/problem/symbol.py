"""Loads a function or a class named as `package.module:name` or `file.py:name` as a model."""

import importlib
import importlib.util
import inspect
import os
import site
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self, overload

import torch
from torch import nn

from kernelgate.problem.pyfile import import_file

FORMS = "`package.module:function` or `file.py:function`"


class NoModelError(Exception):
    """Raised when the module lacks the name, or its value is not a function or a model class."""


class Function(nn.Module):
    """Wraps a plain function as a model. The constructor's keywords are passed to each call."""

    target: ClassVar[Callable[..., Any]]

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

    def model(
        self, load: Callable[[Path], ModuleType] = import_file, any_class: bool = False
    ) -> type[nn.Module]:
        """With `any_class`, a class that is no model counts as a function."""
        return _as_model(self.find(load), str(self), any_class)

    def find(self, load: Callable[[Path], ModuleType] = import_file) -> Any:
        found: Any = load(self.source) if isinstance(self.source, Path) else self._module()
        parts = self.name.split(".")
        for count, part in enumerate(parts, 1):
            try:
                found = getattr(found, part)
            except AttributeError:
                raise NoModelError(f"{self.source} has no `{'.'.join(parts[:count])}`") from None
        return found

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

    @classmethod
    def of(cls, target: Callable[..., Any]) -> Self:
        owner = getattr(target, "__self__", None)
        if isinstance(owner, nn.Module) and target.__name__ == "forward":
            target = owner
        return cls(getattr(target, "__module__", None) or "", _name_of(target), target)

    def __str__(self) -> str:
        return self.name.rpartition("<locals>.")[2]

    @property
    def is_module(self) -> bool:
        target = self.target
        return issubclass(target if isinstance(target, type) else type(target), nn.Module)

    def find(self, load: Callable[[Path], ModuleType] = import_file) -> Any:
        """A module instance becomes a class that copies it, so the caller's is never changed."""
        target = self.target

        class Copy(nn.Module):
            def __new__(cls, **init: Any) -> Any:
                return deepcopy(target)

        return Copy if isinstance(target, nn.Module) else target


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


@overload
def with_file(candidate: Symbol, change: Callable[[Path], Path]) -> Symbol: ...
@overload
def with_file(candidate: Candidate, change: Callable[[Path], Path]) -> Candidate: ...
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


def _as_model(found: Any, name: str, any_class: bool) -> type[nn.Module]:
    if isinstance(found, type) and issubclass(found, nn.Module):
        return found
    if (isinstance(found, type) and not any_class) or not callable(found):
        hint = ". Name its `apply`" if hasattr(found, "apply") else ""
        raise NoModelError(f"{name} must be a function or a torch.nn.Module class{hint}")
    function = _with_keywords(found)

    class Calling(Function):
        target = staticmethod(function)

        def forward(self, /, *inputs: Any, **named: Any) -> Any:
            return function(*inputs, **named, **self.keywords)

    return Calling


def _with_keywords(found: Any) -> Any:
    """Gives an autograd function's `apply`, which takes no keywords, those of its `forward`."""
    owner = getattr(found, "__self__", None)
    is_autograd = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    if not (owner and is_autograd and found.__name__ == "apply"):
        return found
    takes_context = owner.setup_context is torch.autograd.Function.setup_context
    signature = inspect.signature(partial(owner.forward, None) if takes_context else owner.forward)

    def apply(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            (bound := signature.bind(*args, **kwargs)).apply_defaults()
            args = bound.args
        return found(*args)

    vars(apply)["__signature__"] = signature
    return apply
