"""Constant folding: evaluates string expressions that are built from constants."""

import ast
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, product

from kernelgate.lint.tree import arguments
from kernelgate.lint.values import Fragment, Value, Values, strings

_MAX_LENGTH = 80
_MAX_CHOICES = 48
_METHODS = (
    "lower",
    "upper",
    "strip",
    "lstrip",
    "rstrip",
    "replace",
    "removeprefix",
    "removesuffix",
)

Lookup = Callable[[ast.AST], Values]


def fold(node: ast.AST, values_of: Lookup) -> Values:
    """Returns the short strings that `node` may equal, and the C++ literals that it may contain."""

    def each(combine: Callable[..., str], *parts: ast.expr) -> Values:
        found: Values = set()
        for choice in islice(product(*(strings(values_of(part)) for part in parts)), _MAX_CHOICES):
            with suppress(TypeError, ValueError):
                found |= _short(combine(*choice))
        return found | _fragments(value for part in parts for value in values_of(part))

    match node:
        case ast.Constant(str(text)):
            return _short(text) | _if_code(node, text)
        case ast.Constant(bytes(data)):
            return _short(data.decode(errors="replace"))
        case ast.JoinedStr(parts):
            holes = [part.value for part in parts if isinstance(part, ast.FormattedValue)]
            inserted = _fragments(value for hole in holes for value in values_of(hole))
            fixed = "".join(str(part.value) for part in parts if isinstance(part, ast.Constant))
            return {*strings(each(_join, *parts)), *_if_code(node, fixed), *inserted}
        case ast.FormattedValue(value):
            return each(_join, value)
        case ast.BinOp(left, ast.Add(), right):
            return each(_join, left, right)
        case ast.BinOp(left, ast.Mod(), right):
            return each(_filling("%s"), left, *getattr(right, "elts", [right]))
        case ast.Subscript(value, ast.Slice(None, None, ast.UnaryOp(ast.USub(), ast.Constant(1)))):
            return each(lambda text: text[::-1], value)
        case ast.Call(ast.Name("chr"), [ast.Constant(int(code))]) if 0 <= code < 128:
            return {chr(code)}
        case ast.Call(ast.Attribute(glue, "join"), [ast.List(parts) | ast.Tuple(parts)]):
            return each(lambda between, *texts: between.join(texts), glue, *parts)
        case ast.Call(ast.Attribute(text, "format")):
            return each(_filling("{}"), text, *arguments(node))
        case ast.Call(ast.Attribute(text, "decode" | "encode")):
            return each(_join, text)
        case ast.Call(ast.Attribute(text, name), rest) if name in _METHODS:
            return each(getattr(str, name), text, *rest)
        case ast.Call(ast.Attribute(text, "join" | "substitute" | "safe_substitute" | "render")):
            return _fragments(v for part in (text, *arguments(node)) for v in values_of(part))
    return set()


def _join(*texts: str) -> str:
    return "".join(texts)


def _filling(hole: str) -> Callable[..., str]:
    """Returns a simple formatter. Python's own would allocate a field width of a billion."""

    def fill(template: str, *texts: str) -> str:
        for text in texts:
            template = template.replace(hole, text, 1)
        return template

    return fill


def _if_code(literal: ast.Constant | ast.JoinedStr, text: str) -> Values:
    return {Fragment(literal)} if ";" in text or "<<<" in text else set()


def _short(text: str) -> Values:
    return {text} if len(text) <= _MAX_LENGTH else set()


def _fragments(values: Iterable[Value]) -> Values:
    return {value for value in values if isinstance(value, Fragment)}
