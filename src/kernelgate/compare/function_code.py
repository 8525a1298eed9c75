"""Summarises the code that a function uses, without running it, so that a change to it shows."""

import ast
import hashlib
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def code_digest(file: Path, name: str) -> str:
    """Returns a checksum of the function `name`, and of all that it uses in its file's folder.

    Comments, docstrings and the layout do not count.
    """
    parts = _used(file, {name}, seen=set())
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8]


def _used(file: Path, wanted: set[str], seen: set[tuple[Path, str]]) -> Iterator[str]:
    statements, left = _statements(file), sorted(wanted)
    while left:
        if (file, name := left.pop()) in seen:
            continue
        seen.add((file, name))
        for statement in (one for one in statements if not _bound_by(one).isdisjoint({name, "*"})):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                yield from _imported(file, statement, name, seen)
            else:
                yield ast.dump(statement)
                left += sorted({n.id for n in ast.walk(statement) if isinstance(n, ast.Name)})


def _imported(
    file: Path, statement: ast.Import | ast.ImportFrom, name: str, seen: set[tuple[Path, str]]
) -> Iterator[str]:
    for alias in statement.names:
        if (alias.asname or alias.name.partition(".")[0]) not in (name, "*"):
            continue
        is_from = isinstance(statement, ast.ImportFrom)
        module = getattr(statement, "module", None) or alias.name
        other = file.parent / f"{module.replace('.', '/')}.py"
        if alias.name != "*":
            yield f"{module} {alias.name}"
        whole = {bound for one in _statements(other) for bound in _bound_by(one)}
        yield from _used(
            other, {name if alias.name == "*" else alias.name} if is_from else whole, seen
        )


def _bound_by(statement: ast.stmt) -> set[str]:
    """Returns the names that a statement at the top of a file may define or change."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    nodes = list(ast.walk(statement))
    names = {n.asname or n.name.partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    names |= {node.name for node in nodes if isinstance(node, _DEFINITIONS)}
    targets = (n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store))
    return names | {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}


def _statements(file: Path) -> list[ast.stmt]:
    with (
        suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
                del node.body[0]
        return tree.body
    return []
