"""Answers the rules' questions: which code runs when, and which calls launch a kernel."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable

from kernelgate.lint import libraries
from kernelgate.lint.calls import RUNS, STORING
from kernelgate.lint.inference import FETCHING, Inference
from kernelgate.lint.source import Source
from kernelgate.lint.tree import (
    Def,
    Function,
    Tree,
    arguments,
    body,
    executed,
    is_property,
    method_name,
)
from kernelgate.lint.values import KERNEL, OPERATOR, Instance, Values, own_code, paths

Hit = tuple[int, str]  # a line and a message
_APPLIERS = (".map", ".reduce", ".checkpoint", ".submit", ".starmap")


class Program:
    def __init__(self, source: Source) -> None:
        self.lines = source.lines
        self.tree = Tree(source.module)
        inference = Inference(self.tree)
        self._cells, self.objects = inference.cells, inference.objects
        self.calls = [node for node in self.tree.nodes if isinstance(node, ast.Call)]
        self._properties: defaultdict[str, list[Def]] = defaultdict(list)
        for node in self.tree.nodes:
            if isinstance(node, Def) and is_property(node):
                self._properties[node.name].append(node)
        self._builds = any(any(map(libraries.builds_kernel, self.callees(c))) for c in self.calls)

        self.model = self._cells.get((source.module, "ModelNew"))
        classes = {one for one in self.model if isinstance(one, ast.ClassDef)}
        self.entries = self.objects.call_targets({*map(Instance, classes), *(self.model - classes)})
        hooks = [c.args for c in self.calls if method_name(c).endswith("_hook")]
        hooked = self.values(*(argument for given in hooks for argument in given))
        # The nodes that may run in a call of the model, and those that may run before the first.
        self.in_calls = self._reach([], self.entries | hooked)
        self.in_setup = self._reach(source.module.body, self.objects.get({*classes}, "__init__"))

    @property
    def model_line(self) -> int:
        return min((one.lineno for one in self.model if isinstance(one, ast.ClassDef)), default=1)

    def values(self, *nodes: ast.AST) -> Values:
        return self._cells.get(*nodes)

    def runs(self, node: ast.AST) -> Values:
        """Returns the functions that a call, or a read of a property, may run."""
        if isinstance(node, ast.Attribute):
            return {*self._properties.get(node.attr, ())}
        return self._cells.get((node, RUNS)) if isinstance(node, ast.Call) else set()

    def callees(self, node: ast.AST) -> list[str]:
        return paths(self.runs(node))

    def is_kernel(self, values: Values) -> bool:
        if KERNEL in values or any(map(libraries.may_be_kernel, paths(values))):
            return True
        # An operator that is not implemented in Python must be implemented in a compiled library.
        return OPERATOR in values and (self._builds or not own_code(values))

    def launches(self, node: ast.AST) -> bool:
        """Returns whether the node may call a kernel directly."""
        if not isinstance(node, ast.Call) or method_name(node) in (*FETCHING, *STORING):
            return False
        if self.is_kernel(self.runs(node)):
            return True
        applies = any(path.endswith(_APPLIERS) for path in self.callees(node))
        return applies and self.is_kernel(self.values(*arguments(node)[:1]))

    def leading_to(self, wanted: Callable[[ast.AST], bool]) -> set[ast.AST]:
        """Returns the nodes that satisfy `wanted`, and all that contain or call one of them."""
        callers: defaultdict[object, list[ast.AST]] = defaultdict(list)
        for node in self.tree.nodes:
            for callee in self.runs(node):
                callers[callee].append(node)
        found: set[ast.AST] = set()
        pending = [node for node in self.tree.nodes if wanted(node)]
        while pending:
            node = pending.pop()
            if node not in found:
                found.add(node)
                if isinstance(node, Function):
                    pending += callers[node]
                elif node in self.tree.parent and not isinstance(node, ast.ClassDef):
                    pending.append(self.tree.parent[node])
        return found

    def _reach(self, code: Iterable[ast.AST], callees: Values) -> list[ast.AST]:
        nodes = list(executed(code))
        pending = [*callees, *(callee for node in nodes for callee in self.runs(node))]
        entered: set[Function] = set()
        while pending:
            function = pending.pop()
            if isinstance(function, Function) and function not in entered:
                entered.add(function)
                inside = list(executed(body(function)))
                nodes += inside
                pending += [callee for node in inside for callee in self.runs(node)]
        return nodes
