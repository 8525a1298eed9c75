"""What an expression may stand for."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from kernelgate.lint.tree import Function


@dataclass(frozen=True)
class External:
    """Something from another module, by its path: `time.time`, or `threading.Thread().start`."""

    path: str
    made_at: ast.AST | None = None


@dataclass(frozen=True)
class Instance:
    of: ast.ClassDef


@dataclass(frozen=True)
class Kernel:
    """Compiled code, or anything that came out of it."""


@dataclass(frozen=True)
class Fragment:
    """A string literal that is part of the value, and may be C++."""

    literal: ast.Constant | ast.JoinedStr


# A `str` is a short string whose whole text is known.
Value = External | Instance | Kernel | Fragment | Function | ast.ClassDef | str
Values = set[Value]

KERNEL = Kernel()
TENSOR = External("torch.Tensor()")
OTHER_OBJECT = External("builtins.anything")  # stands for every object that no rule asks about
OPERATOR = External("torch.ops.registered")  # stands for every operator that is not PyTorch's own


def paths(values: Iterable[Value]) -> list[str]:
    return sorted(value.path for value in values if isinstance(value, External))


def strings(values: Iterable[Value]) -> list[str]:
    return sorted(value for value in values if isinstance(value, str))


def own_code(values: Iterable[Value]) -> Values:
    """Those that stand for code of the candidate's own."""
    return {value for value in values if not isinstance(value, External | Fragment | str)}
