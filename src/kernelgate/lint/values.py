"""The abstract values that the analysis can assign to an expression."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from kernelgate.lint.tree import Function


@dataclass(frozen=True)
class External:
    """An object from another module, by its path: `time.time` or `threading.Thread().start`."""

    path: str
    made_at: ast.AST | None = None


@dataclass(frozen=True)
class Instance:
    of: ast.ClassDef


@dataclass(frozen=True)
class Kernel:
    """Compiled code, or any attribute or result of it."""


@dataclass(frozen=True)
class Fragment:
    """A string literal that may be C++ source, and is part of the expression's value."""

    literal: ast.Constant | ast.JoinedStr


# A `str` is a short string whose whole text is known.
Value = External | Instance | Kernel | Fragment | Function | ast.ClassDef | str
Values = set[Value]

KERNEL = Kernel()
TENSOR = External("torch.Tensor()")
OTHER_OBJECT = External("builtins.anything")  # any object that no rule needs to track
OPERATOR = External("torch.ops.registered")  # any custom operator in `torch.ops`


def paths(values: Iterable[Value]) -> list[str]:
    return sorted(value.path for value in values if isinstance(value, External))


def strings(values: Iterable[Value]) -> list[str]:
    return sorted(value for value in values if isinstance(value, str))


def own_code(values: Iterable[Value]) -> Values:
    """Returns the values that are the candidate's functions, classes, instances or kernels."""
    return {value for value in values if not isinstance(value, External | Fragment | str)}
