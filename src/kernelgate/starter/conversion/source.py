"""Runs a problem file with one size changed, and makes a reference and a candidate from it."""

import ast
import io
import re
import sys
import tokenize
from collections.abc import Callable
from importlib.util import decode_source
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelgate.errors import InputError
from kernelgate.problem.definition import seed_everything
from kernelgate.problem.pyfile import as_input_error
from kernelgate.reading import read_up_to
from kernelgate.spec.problem_file import require_names

_LIMIT_BYTES = 1 << 20
_JITTER = "popcorn_pri"
_ASSIGNMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign
_REPLACED = ("get_inputs", "get_init_inputs", "ModelNew")
_CANDIDATE = """\
# The candidate. It starts as a copy of the reference, so it passes. Keep the names of the
# constructor's arguments, and replace the work in `forward` with your kernel: `load_inline`,
# Triton, or sources in this folder with `native = kernelgate.load_kernels(__file__)`.

"""


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        if len(data := read_up_to(path, _LIMIT_BYTES)) > _LIMIT_BYTES:
            raise InputError.at(path, None, "a problem file may have at most 1 MiB")
        with as_input_error(f"{path}:", path):
            self._tree = ast.parse(data, path.resolve())
            self._text = decode_source(data)
        for node in ast.walk(self._tree):
            for name in _imported(node):
                if name != path.stem and path.with_name(f"{name}.py").exists():
                    cause = f"it imports {name}.py, which would not be beside the new reference"
                    raise InputError.at(path, getattr(node, "lineno", None), cause)

    def where(self, name: str) -> str:
        lines = [one.lineno for one in self._tree.body if name in _bound_by(one)]
        return f"{self.path}:{lines[-1]}: in `{name}`," if lines else f"{self.path}:"

    def run(
        self,
        jitter: Callable[[int], int] = int,
        changed: str = "",
        change: Callable[[Any], Any] | None = None,
    ) -> ModuleType:
        """Runs the file and returns its module.

        `change` is applied to the global `changed` right after each assignment to it, so that later
        statements see the new value.
        """
        body = []
        for statement in self._tree.body:
            body.append(statement)
            if isinstance(statement, _ASSIGNMENTS) and changed in _bound_by(statement):
                body += ast.parse(f"{changed} = __change__({changed})").body
        module, supplied = ModuleType("kernelgate_problem"), ModuleType(_JITTER)
        vars(supplied).update(jitter_int=jitter)
        vars(module).update({_JITTER: supplied}, __change__=change, __file__=str(self.path))
        sys.modules.update({_JITTER: supplied, module.__name__: module})
        seed_everything(0)
        with as_input_error(f"{self.path}:", self.path):
            code = compile(ast.Module(body, []), self.path.resolve(), "exec", dont_inherit=True)
            exec(code, vars(module))
        require_names(module, self.path)
        return module

    def reference(self) -> str:
        """Returns the file's text without the sizes and input functions, which the spec replaces.

        A size that was left in would look as if it still had an effect.
        """
        kept = [one for one in self._tree.body if not _is_replaced(one)]
        while missing := [one for one in self._tree.body if _is_needed(one, kept)]:
            kept += missing
        for node in (node for statement in kept for node in ast.walk(statement)):
            if isinstance(node, ast.Name) and node.id == _JITTER:
                cause = f"`{_JITTER}` can be converted only if nothing but `get_inputs` uses it"
                raise InputError.at(self.path, node.lineno, cause)
        wanted = {number for one in kept for number in _lines_of(one)}
        dropped = {number for one in self._tree.body for number in _lines_of(one)} - wanted
        lines = self._text.split("\n")[: max(wanted)]
        text = "\n".join(line for number, line in enumerate(lines, 1) if number not in dropped)
        # The new file is in UTF-8, whatever this one declared.
        return re.sub(r"\A((?:#.*\n)?)#.*coding[:=].*\n", r"\1", text) + "\n"

    def candidate(self) -> str:
        text = self.reference()
        lines, tokens = text.split("\n"), [*tokenize.generate_tokens(io.StringIO(text).readline)]
        for before, token in reversed(list(pairwise(tokens))):
            if token.string == "Model" and before.string != ".":
                row, column = token.end
                lines[row - 1] = f"{lines[row - 1][:column]}New{lines[row - 1][column:]}"
        models = (one for one in ast.parse(text).body if "Model" in _bound_by(one))
        for method in (one for model in models for one in getattr(model, "body", ())):
            if "forward" in _bound_by(method):
                first = _lines_of(method)[0] - 1
                indent = lines[first][: method.col_offset]
                lines[first] = f"{indent}# Your kernel goes here.\n{lines[first]}"
        return _CANDIDATE + "\n".join(lines)


def _is_replaced(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        plain = all(isinstance(target, ast.Name | ast.Tuple) for target in targets)
        return plain and "Model" not in _bound_by(statement)
    return _imported(statement) == [_JITTER] or not _bound_by(statement).isdisjoint(_REPLACED)


def _is_needed(statement: ast.stmt, kept: list[ast.stmt]) -> bool:
    return statement not in kept and any(_bound_by(statement) & _read_by(one) for one in kept)


def _read_by(node: ast.AST) -> set[str]:
    """Returns the globals that `node` may read. A parameter hides a size with the same name."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.FunctionDef):
        own = {one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)}
        outer = [node.args, *node.decorator_list, *filter(None, [node.returns])]
        return set().union(*map(_read_by, node.body)) - own | set().union(*map(_read_by, outer))
    return set().union(*map(_read_by, ast.iter_child_nodes(node)))


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = ast.walk(statement) if isinstance(statement, _ASSIGNMENTS) else ()
    return {one.id for one in nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [(node.module or "").partition(".")[0]]
    return [a.name.partition(".")[0] for a in node.names] if isinstance(node, ast.Import) else []


def _lines_of(statement: ast.stmt) -> range:
    first = min(one.lineno for one in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)
