"""Finds the places where code branches: `if`, `try`, `with suppress` and `match`."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from kernelgate.lint.cells import TooComplexError
from kernelgate.lint.program import Program
from kernelgate.lint.tree import Function, Tree

# Without these limits, comparing the branches would take time quadratic in the file's size.
_MAX_FOLLOWING = 100
_MAX_BRANCHES = 16
# The limit on nodes in all branches together. An `elif` counts once for each condition before it.
_MAX_COMPARED = 2_000_000

_Positions = dict[ast.AST, tuple[list[ast.stmt], int]]


@dataclass(frozen=True)
class BranchPoint:
    node: ast.stmt | ast.expr
    kind: str
    branches: list[list[ast.stmt]]


def branch_points(program: Program) -> list[BranchPoint]:
    """Returns the program's branch points. Raises TooComplexError if they are too large."""
    sizes = _sizes(program.tree)
    found, compared = [], 0
    for point in _branch_points(program):
        # The branches of `a if b else c` are synthetic `return` nodes, which are not in the tree.
        whole = [[point.node]] if isinstance(point.node, ast.IfExp) else point.branches
        compared += sum(sizes[node] for branch in whole for node in branch)
        if compared > _MAX_COMPARED:
            raise TooComplexError(
                "the branches up to here are too long to compare. Use a table, or shorter chains",
                point.node.lineno,
            )
        found.append(point)
    return found


def _sizes(tree: Tree) -> Counter[ast.AST]:
    sizes = Counter(tree.nodes)
    for node in tree.nodes:
        if node in tree.parent:
            sizes[tree.parent[node]] += sizes[node]
    return sizes


def _branch_points(program: Program) -> Iterator[BranchPoint]:
    """Yields each branch point. If a branch returns, the code that follows joins the others."""
    positions = _positions(program.tree)
    for node in dict.fromkeys([*program.in_calls, *program.in_setup]):
        point = _branch_point(node)
        if point is None or len(point.branches) > _MAX_BRANCHES:
            continue
        rest = _following(node, program.tree, positions)
        returns = any(map(_returns, point.branches)) and not isinstance(node, ast.IfExp)
        if not returns and not _is_checked_next(node, positions):
            yield point
        elif len(after := list(islice(rest, _MAX_FOLLOWING))) < _MAX_FOLLOWING:
            yield replace(
                point,
                branches=[
                    branch if _exits(branch) else branch + after for branch in point.branches
                ],
            )


def _is_checked_next(node: ast.AST, positions: _Positions) -> bool:
    """Returns whether `node` is a `try` that sets a variable which the next `if` tests."""
    block, index = positions.get(node, ([], 0))
    match block[index : index + 2]:
        case [ast.Try(), ast.If(test)]:
            return not _names(node, ast.Store).isdisjoint(_names(test, ast.Load))
    return False


def _names(code: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(code) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


def _branch_point(node: ast.AST) -> BranchPoint | None:
    match node:
        case ast.If(test, one, other) if not _asks_if_empty(test):
            return BranchPoint(node, "condition", [one, other])
        case ast.IfExp(test, one, other) if not _asks_if_empty(test):
            return BranchPoint(node, "condition", [[ast.Return(one)], [ast.Return(other)]])
        case ast.Try(tried, handlers, after):
            return BranchPoint(
                node, "try", [tried + after, *(handler.body for handler in handlers)]
            )
        case ast.With(
            [ast.withitem(ast.Call(ast.Name("suppress") | ast.Attribute(_, "suppress")))]
        ):
            return BranchPoint(node, "suppress", [node.body, []])
        case ast.Match(_, cases):
            return BranchPoint(node, "match", [*(case.body for case in cases), []])
    return None


def _asks_if_empty(test: ast.expr) -> bool:
    """Returns whether `test` checks for an empty tensor, for which no kernel is needed."""
    match test:
        case ast.Compare(ast.Call(ast.Attribute(_, "numel")), [ast.Eq()], [ast.Constant(0)]):
            return True
        case ast.UnaryOp(ast.Not(), ast.Call(ast.Attribute(_, "numel"))):
            return True
    return False


def _returns(branch: list[ast.stmt]) -> bool:
    while branch and isinstance(branch[-1], ast.With):
        branch = branch[-1].body
    return bool(branch) and isinstance(branch[-1], ast.Return)


def _exits(branch: list[ast.stmt]) -> bool:
    return _returns(branch) or (bool(branch) and isinstance(branch[-1], ast.Raise))


def _positions(tree: Tree) -> _Positions:
    blocks = (getattr(n, field, None) for n in tree.nodes for field in ("body", "orelse"))
    return {
        statement: (block, index)
        for block in blocks
        if isinstance(block, list)
        for index, statement in enumerate(block)
    }


def _following(node: ast.AST, tree: Tree, positions: _Positions) -> Iterator[ast.stmt]:
    while node in tree.parent and not isinstance(node, Function):
        block, index = positions.get(node, ([], 0))
        after = block[index + 1 : index + 1 + _MAX_FOLLOWING]
        yield from after
        if _exits(after):
            return
        node = tree.parent[node]
        if isinstance(node, ast.For | ast.While):
            yield node  # the next iteration may launch the kernel
