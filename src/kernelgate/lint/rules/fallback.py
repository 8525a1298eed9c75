"""Rule: PyTorch must not compute the result instead of the kernel."""

import ast
from collections.abc import Iterator, Sequence
from itertools import permutations

from kernelgate.lint import pytorch
from kernelgate.lint.branches import BranchPoint, branch_points
from kernelgate.lint.libraries import REFERENCE, imported_from
from kernelgate.lint.program import Hit, Program
from kernelgate.lint.tree import Def, Function, arguments, executed
from kernelgate.lint.values import TENSOR, Values, paths

_REFERENCE_FORWARD = {f"{REFERENCE}{end}" for end in ("()", "().forward", ".forward")}
_RESULT = "return"


def pytorch_fallback(program: Program) -> Iterator[Hit]:
    finder = _FallbackFinder(program)
    advice = "the reference Model's forward. Write a forward() that calls your kernel."
    if finder.is_reference(program.entries) or REFERENCE in paths(program.model):
        yield program.model_line, f"ModelNew inherits {advice}"
    for node in program.in_calls:
        if isinstance(node, ast.Call) and finder.is_reference(program.runs(node)):
            yield node.lineno, f"This calls {advice}"
    for point in branch_points(program):
        if line := finder.fallback_in(point):
            yield (
                line,
                f"PyTorch computes the result here in place of the kernel, depending on the "
                f"{point.kind} at line {point.node.lineno}. "
                "Handle the case in the kernel, or raise.",
            )


class _FallbackFinder:
    """Distinguishes code that launches a kernel from code that uses only PyTorch."""

    def __init__(self, program: Program) -> None:
        self._program = program
        # To avoid false alarms, one branch must surely launch a kernel, and the other surely not.
        self._launching = program.leading_to(self._may_launch)
        self._surely_launching = program.leading_to(self._must_launch)
        self._computing = program.leading_to(self._computes)
        self._in_calls = set(program.in_calls)
        self._called: Values = set().union(program.entries, *map(program.runs, program.in_calls))

    def is_reference(self, callees: Values) -> bool:
        owners = {one: self._program.tree.parent[one] for one in callees if isinstance(one, Def)}
        return not _REFERENCE_FORWARD.isdisjoint(paths(callees)) or any(
            (getattr(owner, "name", None), method.name) == (REFERENCE, "forward")
            and method not in self._launching
            for method, owner in owners.items()
        )

    def fallback_in(self, point: BranchPoint) -> int | None:
        """Returns the line where a branch uses PyTorch for what another gets from a kernel."""
        if point.node in self._in_calls:
            launching = [
                branch for branch in point.branches if _among(branch, self._surely_launching)
            ]
            wanted = {name for branch in launching for name in self._written(branch)}
            for branch in point.branches if launching else ():
                if not _among(branch, self._launching) and (line := self._computed(branch, wanted)):
                    return line
        for one, other in permutations(map(self._chosen, point.branches), 2):
            for name in sorted(one.keys() & other.keys()):
                (_, kernel), (line, plain) = one[name], other[name]
                if self._has_kernel(kernel) and self._is_pytorch_only(plain):
                    return line
        return None

    def _may_launch(self, node: ast.AST) -> bool:
        # A kernel's output is also marked KERNEL, but calling its tensor methods is not a launch.
        callees = self._program.callees(node)
        method = any(path.startswith(TENSOR.path) and pytorch.is_known(path) for path in callees)
        return self._program.launches(node) and not method

    def _must_launch(self, node: ast.AST) -> bool:
        method = any(path.startswith(f"{TENSOR.path}.") for path in self._program.callees(node))
        return self._program.launches(node) and not method

    def _computes(self, node: ast.AST) -> bool:
        match node:
            case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
                return TENSOR in self._program.values(left, right)
            case ast.UnaryOp(ast.USub(), operand):
                return TENSOR in self._program.values(operand)
        return any(map(pytorch.computes, self._program.callees(node)))

    def _written(self, branch: Sequence[ast.AST]) -> set[str]:
        """Returns the names that a branch assigns, or passes to a kernel that may write them."""
        names = {_RESULT}
        for node in executed(branch):
            names.update(name for name, _ in _assignments(node))
            if isinstance(node, ast.Call) and node in self._launching:
                names.update(map(_place, arguments(node)))
        return names

    def _computed(self, branch: Sequence[ast.AST], wanted: set[str]) -> int | None:
        lines: dict[str, int] = {}
        for node in executed(branch):
            for name, value in _assignments(node):
                if isinstance(value, Function):
                    continue
                sources = [lines[p] for p in map(_place, executed([value])) if p in lines]
                if value in self._computing or sources:
                    lines.setdefault(name, min(sources, default=value.lineno))
        return min((line for name, line in lines.items() if name in wanted), default=None)

    def _chosen(self, branch: Sequence[ast.AST]) -> dict[str, tuple[int, Values]]:
        """Returns, by name, the callables that a branch selects for the model to call later."""
        chosen = {}
        for node in executed(branch):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    chosen[alias.asname or alias.name] = (
                        node.lineno,
                        imported_from(node, alias.name),
                    )
            for name, value in _assignments(node):
                values = self._program.values(value)
                if isinstance(value, Def):
                    values.add(value)
                if TENSOR not in values:
                    chosen[name] = value.lineno, self._program.objects.call_targets(values)
        return chosen

    def _has_kernel(self, values: Values) -> bool:
        return self._program.is_kernel(values) or not self._launching.isdisjoint(values)

    def _is_pytorch_only(self, values: Values) -> bool:
        used = values & self._called
        computes = any(map(pytorch.computes, paths(used))) or not self._computing.isdisjoint(used)
        return computes and not self._has_kernel(values)


def _among(branch: Sequence[ast.AST], nodes: set[ast.AST]) -> bool:
    # The branches of `a if b else c` are synthetic `return` nodes, which are not in the tree.
    parts = (node.value if isinstance(node, ast.Return) else node for node in branch)
    return any(part in nodes and not isinstance(part, Function) for part in parts)


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr | ast.stmt]]:
    """Yields (target name, value) for each value that a statement stores or returns."""
    match node:
        case ast.Return(ast.expr() as value):
            yield _RESULT, value
        case ast.Assign(targets, value):
            for target in targets:
                yield from ((_place(part), value) for part in getattr(target, "elts", [target]))
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield _place(target), value
        case ast.AugAssign(target):
            yield _place(target), node
        case ast.FunctionDef(name):
            yield name, node
        case ast.Expr(ast.Call(keywords=[*_, ast.keyword("out", target)]) as call):
            yield _place(target), call
        case ast.Expr(ast.Call(ast.Attribute(target, name)) as call) if name.endswith("_"):
            yield _place(target), call


def _place(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(owner), name):
            return f"{owner}.{name}"
    return f"unnamed {id(node)}"
