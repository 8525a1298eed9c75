"""Sends the calls of a function to a handler, under whatever name a program has imported it.

The function's module is not imported before the program imports its package, since a program may
first set an environment variable or `sys.path`.
"""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce, wraps
from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

from torch import nn

from kernelgate._torch_compat import OPERATOR_CLASSES, operator_name
from kernelgate.problem.symbol import Symbol

# It gets the function as the spec will name it, a function that makes the call, and the arguments.
Handler = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_OPERATOR = re.compile(r"(?:^|\.)torch\.ops\.(\w+)\.(\w+)")


class Interceptor:
    def __init__(self, symbol: Symbol, handler: Handler) -> None:
        self._symbol, self._handler = symbol, handler
        self._package = str(symbol.source).partition(".")[0]
        self._found: list[Any] = []
        self._depth, self._waiting = 0, True
        self.refusal = ""

    def start(self) -> None:
        source = self._symbol.source
        if name := operator_in(self._symbol):
            self._intercept_operator(name, None)
        elif isinstance(source, str) and _runs_no_python_on_import(self._package):
            self._import()
        else:
            sys.addaudithook(self._on_audit)

    def stop(self) -> None:
        self._waiting = False
        sys.settrace(None)

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Starts tracing when a file of the package is about to run. Tracing slows a program."""
        if event == "exec" and self._waiting:
            file, source = Path(getattr(arguments[0], "co_filename", "")), self._symbol.source
            name = source.resolve().stem if isinstance(source, Path) else self._package
            if name in (file.stem, *file.parts):
                sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code.co_name != "<module>":
            return None
        file, source = Path(frame.f_code.co_filename).resolve(), self._symbol.source
        module = str(frame.f_globals.get("__name__"))
        if isinstance(source, Path):
            return self._on_line if file == source.resolve() else None
        if module.partition(".")[0] == self._package:
            self._depth += 1
            return self._on_return
        return self._on_line if file.match(f"{source.replace('.', '/')}.py") else None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        """Looks for the function after each statement, as a script calls what it has defined."""
        first, *rest = self._symbol.name.split(".")
        with suppress(KeyError, AttributeError):
            self._intercept(reduce(getattr, rest, frame.f_globals[first]))
        return self._on_line

    def _on_return(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "return":
            self._depth -= 1
            if not self._depth and self._waiting:
                self._import()
        return self._on_return

    def _import(self) -> None:
        self._waiting = False
        try:
            self._intercept(self._symbol.find())
            self.stop()
        except Exception:  # tried again after the next import, and reported if no call is seen
            self._waiting = True

    def _intercept(self, function: Any) -> None:
        if any(function is one for one in self._found):
            return
        self._found.append(function)
        if refusal := why_no_function(function):
            self.refusal = refusal
        elif name := operator_name(function):
            self._intercept_operator(name, function)
        elif isinstance(function, FunctionType):
            _replace_code(function, partial(self._handler, function))
        else:
            self._found.append(_replace_references(function, partial(self._handler, function)))

    def _intercept_operator(self, name: str, function: Any) -> None:
        def watched(usual: Callable[..., Any]) -> Callable[..., Any]:
            def call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
                if operator_name(operator) != name:
                    return usual(operator, *args, **kwargs)
                return self._handler(function or operator, partial(usual, operator), args, kwargs)

            return call

        for kind in OPERATOR_CLASSES:
            kind.__call__ = watched(kind.__call__)


def operator_in(symbol: Symbol) -> str | None:
    """Returns `namespace::name` if the symbol names an operator through `torch.ops`."""
    found = _OPERATOR.search(f"{symbol.source}.{symbol.name}")
    return "::".join(found.groups()) if found else None


def why_no_function(found: Any) -> str:
    if isinstance(found, type) and hasattr(found, "backward"):
        return "it is an autograd function. Name its `apply`"
    if isinstance(found, type | nn.Module):
        return "a class or a module has state that one call does not show. Name a function it calls"
    if hasattr(found, "__getitem__") and hasattr(found, "run"):
        return "it is a Triton kernel. Name the Python function that launches it"
    return "" if callable(found) else f"it is a {type(found).__name__}, and no function"


def _runs_no_python_on_import(package: str) -> bool:
    if package in sys.modules:
        return True
    return isinstance(getattr(find_spec(package), "loader", None), ExtensionFileLoader)


def _replace_code(function: FunctionType, handler: Callable[..., Any]) -> None:
    """Changes the function itself, which reaches references in closures and tables too."""
    code = function.__code__
    usual = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    usual.__kwdefaults__ = function.__kwdefaults__
    vars(function)["__signature__"] = inspect.signature(function)
    # A function's closure cannot be replaced, so the new code must have as many free variables.
    cells = ", ".join(f"cell{index}" for index in range(len(code.co_freevars)))
    forward = f"lambda *args, _to, **kwargs: _to(args, kwargs) if _to else [{cells}]"
    file = Path(__file__).with_name("<forward>")
    enclosing = eval(compile(f"lambda {cells}: {forward}", file, "eval"))
    function.__code__ = enclosing(*code.co_freevars).__code__
    function.__kwdefaults__ = {"_to": partial(handler, usual)}


def _replace_references(function: Any, handler: Callable[..., Any]) -> Callable[..., Any]:
    """Replaces a built-in function, a method or another callable in all loaded modules."""

    @wraps(function)
    def forward(*args: Any, **kwargs: Any) -> Any:
        return handler(function, args, kwargs)

    is_method = inspect.ismethod(function)
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        for name, value in list(names.items()) if isinstance(names, dict) else ():
            if value is function or (
                is_method and type(value) is type(function) and value == function
            ):
                names[name] = forward
    if is_method:  # such as `Norm.apply`, which is a new object at each access
        owner = function.__self__
        setattr(
            owner, function.__name__, staticmethod(forward) if isinstance(owner, type) else forward
        )
    return forward
