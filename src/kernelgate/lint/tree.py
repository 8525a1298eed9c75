"""Indexes a syntax tree: removes dead code, and finds each node's parent and each name's scope."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

Def = ast.FunctionDef | ast.AsyncFunctionDef
Function = Def | ast.Lambda
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
# The parser reuses one instance of each of these nodes, so they have no single parent.
_SHARED = (ast.expr_context, ast.operator, ast.boolop, ast.unaryop, ast.cmpop)


class Tree:
    def __init__(self, module: ast.Module) -> None:
        self.module = module
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, ast.AST] = {module: module}
        self.bound: defaultdict[ast.AST, set[str]] = defaultdict(set)
        self.nodes: list[ast.AST] = []  # in the order of the file, children before their parent
        self._next: dict[ast.AST, ast.stmt] = {}
        pending: list[ast.AST] = [module]
        while pending:
            node = pending.pop()
            self.nodes.append(node)
            _drop_dead_code(node)
            for block in (getattr(node, field, None) for field in ("body", "orelse")):
                self._next.update(pairwise(block) if isinstance(block, list) else ())
            inside = set(_inside(node))
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, _SHARED):
                    self.parent[child] = node
                    self.scope[child] = node if child in inside else self.scope[node]
                    pending.append(child)
        self.nodes.reverse()
        self._bind_names()

    def _bind_names(self) -> None:
        for node in self.nodes:
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                self.bound[self.scope[node]].add(node.id)
            elif isinstance(node, Def | ast.ClassDef):
                self.bound[self.scope[node]].add(node.name)
            elif isinstance(node, ast.alias):
                self.bound[self.scope[node]].add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.arg):
                self.bound[self.parent[self.parent[node]]].add(node.arg)
        for node in self.nodes:
            if isinstance(node, ast.Global | ast.Nonlocal):
                self.bound[self.scope[node]].difference_update(node.names)
            if isinstance(node, ast.Global):
                self.bound[self.module].update(node.names)

    def variable(self, node: ast.AST, name: str) -> tuple[ast.AST, str]:
        """Returns (scope, name) for the variable that `name` refers to at `node`."""
        scope = self.scope[node]
        while scope is not self.module and name not in self.bound[scope]:
            scope = self.scope[scope]
            while isinstance(scope, ast.ClassDef):
                scope = self.scope[scope]
        return scope, name

    def following(self, node: ast.AST) -> Iterator[ast.stmt]:
        """Yields the statements after `node` in its function, as far as a `return`."""
        while node in self.parent and not isinstance(node, Function):
            while node in self._next:
                yield (node := self._next[node])
                if isinstance(node, _EXITS):
                    return
            node = self.parent[node]


def executed(code: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields the nodes that run when `code` runs, so not the bodies of functions it defines."""
    pending = list(code)[::-1]
    while pending:
        node = pending.pop()
        yield node
        skipped = set(body(node)) if isinstance(node, Function) else ()
        pending += [child for child in ast.iter_child_nodes(node) if child not in skipped][::-1]


def body(function: Function | ast.Module) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else [*function.body]


def decorated(function: ast.AST, *names: str) -> bool:
    decorators = getattr(function, "decorator_list", ())
    return any(getattr(one, "id", getattr(one, "attr", None)) in names for one in decorators)


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def method_name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def _inside(node: ast.AST) -> Iterable[ast.AST]:
    if isinstance(node, Function):
        return body(node)
    return node.body if isinstance(node, ast.ClassDef) else ()


def _drop_dead_code(node: ast.AST) -> None:
    if isinstance(node, ast.If) and (truth := _truth(node.test)) is not None:
        (node.orelse if truth else node.body).clear()
    for _, block in ast.iter_fields(node):
        if isinstance(block, list):
            ends = (index + 1 for index, one in enumerate(block) if isinstance(one, _EXITS))
            del block[next(ends, len(block)) :]


def _truth(test: ast.expr) -> bool | None:
    match test:
        case ast.Constant(value):
            return bool(value)
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return False
    return None
