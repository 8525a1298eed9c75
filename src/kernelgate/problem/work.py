"""Evaluates a spec's formulas for the bytes and operations of a call."""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from kernelgate.problem.fields import Section

_LONGEST = 200
_LARGEST = 1e30
_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_FORM = "must be arithmetic on sizes and numbers with + - * / // **, such as 2 * m * n"


def _formula(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(_FORM)
    text = " ".join(str(value).replace("\N{MULTIPLICATION SIGN}", "*").split())
    if len(text) > _LONGEST:
        raise ValueError(f"may have at most {_LONGEST} characters")
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval").body))
    except (SyntaxError, ValueError):
        taken = [word for word in re.findall(r"\w+", text) if keyword.iskeyword(word)]
        hint = f"; `{taken[0]}` cannot be a size's name here" if taken else ""
        raise ValueError(_FORM + hint) from None
    for node in nodes:
        number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
        if not (number or isinstance(node, (ast.BinOp, ast.Name, ast.Load, *_OPERATORS))):
            raise ValueError(_FORM)
    return text


Formula = Annotated[str, BeforeValidator(_formula), WithJsonSchema({"type": ["string", "number"]})]


class WorkSection(Section):
    """The least work that any kernel must do in a forward pass.

    A formula may use the case's sizes, and `itemsize` for the bytes in one element.
    """

    bytes: Formula | None = None
    operations: Formula | None = None


@dataclass(frozen=True)
class WorkCounts:
    bytes: int | None = None
    operations: int | None = None


def names_in(formula: str) -> list[str]:
    return [node.id for node in ast.walk(ast.parse(formula)) if isinstance(node, ast.Name)]


def count(formula: str, values: Mapping[str, int]) -> int:
    def value_of(node: ast.expr) -> float:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value_of(node.left), value_of(node.right))
        return float(values[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node))

    try:
        result = value_of(ast.parse(formula, mode="eval").body)
        if 0 <= result <= _LARGEST:
            return round(result)
    except (ArithmeticError, TypeError):  # a complex result raises TypeError
        pass
    raise ValueError(f"must come to a number from 0 to {_LARGEST:g}")
