"""Evaluates arithmetic on sizes, such as `4 * heads`. The text is parsed, and never executed."""

import ast
import keyword
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from functools import lru_cache
from typing import Any

from kernelgate.errors import unknown

_LONGEST = 200
_LARGEST = 1e300


def _power(base: float, exponent: float) -> float:
    """Tries it in floating point first, which overflows at once where integers would take hours."""
    rough = math.pow(base, exponent)
    return base**exponent if abs(rough) < 2**63 else rough


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "cdiv": lambda a, b: -(-a // b),
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "log": math.log,
    "log2": math.log2,
}
FORM = (
    "must be arithmetic on sizes and numbers with + - * / // % ** and "
    f"{', '.join(_FUNCTIONS)}, such as 2 * m * n"
)
COMMA_HINT = "put an expression that has a comma in quotes"


def names_in(text: str, sizes: Collection[str] = ()) -> tuple[str, ...]:
    """Returns the names that `text` uses. One of `sizes` alone is a name, however spelt."""
    return (text,) if text in sizes else parse(text)[1]


def evaluate(text: str, sizes: Mapping[str, int]) -> float:
    """Returns the value, which is an int if only whole numbers made it. Raises `ValueError`."""
    if text in sizes:
        return sizes[text]
    tree, names = parse(text)
    for name in (name for name in names if name not in sizes):
        raise ValueError(unknown("size", name, sizes))
    try:
        if abs(result := _value(tree, sizes)) <= _LARGEST:
            return result
        cause = "the result is too large"
    except ZeroDivisionError:
        cause = "it divides by zero"
    except OverflowError:
        cause = "the result is too large"
    except ValueError:
        cause = "the result is not a real number"
    except TypeError:
        cause = "a function has the wrong number of arguments"
    raise ValueError(f"`{text}` has no value{_given(names, sizes)}: {cause}")


def respelt(text: str, names: Mapping[str, str]) -> str:
    """Returns the expression with the usual spacing, and with its sizes renamed as `names` says."""
    if text in names:
        return names[text]
    tree = deepcopy(parse(text)[0])
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Name)):
        node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


def number(value: float | str, sizes: Mapping[str, int]) -> float:
    return evaluate(value, sizes) if isinstance(value, str) else value


def extent(value: int | str, sizes: Mapping[str, int]) -> int:
    """Like `number`, for a size: the result must be a whole number that is not negative."""
    result = number(value, sizes)
    if result % 1 or not 0 <= result <= 2**53:
        given = _given(names_in(str(value), sizes), sizes)
        raise ValueError(
            f"`{value}` is {result:g}{given}, and a size must be a whole number from 0"
        )
    return int(result)


@lru_cache(maxsize=4096)
def parse(text: str) -> tuple[ast.expr, tuple[str, ...]]:
    """Returns the syntax tree and the names of sizes in it. Raises `ValueError`."""
    text = " ".join(text.replace("\N{MULTIPLICATION SIGN}", "*").split())
    if len(text) > _LONGEST:
        raise ValueError(f"an expression may have at most {_LONGEST} characters")
    try:
        tree = ast.parse(text, mode="eval").body
        return tree, tuple(dict.fromkeys(_names(tree)))
    except (SyntaxError, ValueError, MemoryError):
        raise ValueError(f"`{text[:60]}` {FORM}{_hint(text)}") from None


def _hint(text: str) -> str:
    if text.count("(") != text.count(")"):
        return f"; its brackets do not match: {COMMA_HINT}"
    if taken := [word for word in re.findall(r"\w+", text) if keyword.iskeyword(word)]:
        return f"; `{taken[0]}` cannot be a size's name here"
    return "; a power is written **" if "^" in text else ""


def _names(node: ast.expr) -> list[str]:
    match node:
        case ast.Name():
            return [node.id]
        case ast.Constant() if type(node.value) in (int, float):
            return []
        case ast.BinOp() if type(node.op) in _OPERATORS:
            return [*_names(node.left), *_names(node.right)]
        case ast.UnaryOp() if type(node.op) in _OPERATORS:
            return _names(node.operand)
        case ast.Call(func=ast.Name(id=function), keywords=[]) if function in _FUNCTIONS:
            return [name for argument in node.args for name in _names(argument)]
    raise ValueError


def _value(node: ast.expr, sizes: Mapping[str, int]) -> float:
    result: float
    match node:
        case ast.Name():
            result = sizes[node.id]
        case ast.BinOp():
            result = _OPERATORS[type(node.op)](_value(node.left, sizes), _value(node.right, sizes))
        case ast.UnaryOp():
            result = _OPERATORS[type(node.op)](_value(node.operand, sizes))
        case ast.Call(func=ast.Name(id=function)):
            result = _FUNCTIONS[function](*(_value(argument, sizes) for argument in node.args))
        case _:
            result = ast.literal_eval(node)
    return result


def _given(names: Collection[str], sizes: Mapping[str, int]) -> str:
    return f" for {', '.join(f'{name}={sizes[name]}' for name in names)}" if names else ""
