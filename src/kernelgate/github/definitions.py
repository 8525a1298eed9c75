"""Finds the line on which a candidate is defined, from the source alone.

Nothing is imported, because a hosted job has neither PyTorch nor the user's packages.
"""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_MOST_IMPORTS = 8  # that are followed from the candidate's name to its definition
_Definition = ast.FunctionDef | ast.ClassDef


def definition_in(file: Path, name: str, sources: Sequence[Path]) -> tuple[Path, int] | None:
    """Finds `name`, which may have dots, in `file` or in the `sources` that it is imported from."""
    return next(_search(file, name.split("."), sources, _MOST_IMPORTS), None)


def module_file(module: str, sources: Sequence[Path]) -> Path | None:
    """Returns the module's file among `sources`. It may be in a folder such as src/."""
    parts = tuple(module.split("."))
    ends = (*parts[:-1], f"{parts[-1]}.py"), (*parts, "__init__.py")
    found = (
        file
        for file in sources
        for end in ends
        if file.parts[-len(end) :] == end
        and not (file.parents[len(end) - 1] / "__init__.py").exists()
    )
    return min(found, key=lambda file: len(file.parts), default=None)


def _search(
    file: Path, names: list[str], sources: Sequence[Path], imports_left: int
) -> Iterator[tuple[Path, int]]:
    first, *rest = names
    # The last statement that binds a name counts.
    for node in reversed(list(_statements(file))):
        if isinstance(node, _Definition) and node.name == first:
            yield file, _line_of(node, rest)
        elif isinstance(node, ast.Assign) and first in map(ast.unparse, node.targets):
            yield file, node.lineno
        elif isinstance(node, ast.ImportFrom) and imports_left:
            for alias in node.names:
                if first == (alias.asname or alias.name) or alias.name == "*":
                    wanted = first if alias.name == "*" else alias.name
                    if source := _imported_file(node, file, sources):
                        yield from _search(source, [wanted, *rest], sources, imports_left - 1)
    if rest and file.name == "__init__.py" and (inner := _file_at(file.parent / first)):
        yield from _search(inner, rest, sources, imports_left)


def _line_of(node: _Definition, rest: list[str]) -> int:
    """For a class, returns the line of the method that is named, or else of `forward`."""
    inner = node.body if isinstance(node, ast.ClassDef) else []
    methods = {one.name: one.lineno for one in inner if isinstance(one, ast.FunctionDef)}
    return next((methods[name] for name in (*rest, "forward") if name in methods), node.lineno)


def _statements(file: Path) -> Iterator[ast.AST]:
    """Yields the file's statements outside functions and classes, also under `if` and `try`."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        yield from _outer(ast.parse(file.read_bytes()))


def _outer(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        yield node
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _outer(node)


def _imported_file(node: ast.ImportFrom, file: Path, sources: Sequence[Path]) -> Path | None:
    parts = node.module.split(".") if node.module else []
    if node.level:
        return _file_at(file.parent.joinpath(*[".."] * (node.level - 1), *parts))
    return module_file(".".join(parts), sources) or _file_at(file.parent.joinpath(*parts))


def _file_at(stem: Path) -> Path | None:
    return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)
