"""Answers the rules' questions: what a call may call, and which code runs when."""

import ast
from collections.abc import Iterable

from kernelgate.lint.names import Names, Values, paths
from kernelgate.lint.source import Source
from kernelgate.lint.tree import Def, Function, Tree, arguments, body, executed, method_name

Hit = tuple[int, str]  # a line and a message
_ENTRIES = ("forward", "__call__")


class Program:
    def __init__(self, source: Source) -> None:
        self.lines, self.tree = source.lines, Tree(source.module)
        self.values = Names(self.tree)
        self.calls = [node for node in self.tree.nodes if isinstance(node, ast.Call)]
        self.model = self.values.variable(source.module, "ModelNew")
        hooks = [one for c in self.calls if method_name(c).endswith("_hook") for one in c.args]
        assigned = [  # as in `self.forward = self.fast`
            node.value
            for node in self.tree.nodes
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "attr", "") in _ENTRIES
        ]
        # The nodes that may run in a call of the model, and those that may run before the first.
        self.in_calls = [*assigned, *self.reach(self.model | self.values(*hooks, *assigned))]
        self.in_setup = self.reach([source.module, *self.model], ("__init__",))

    def callees(self, node: ast.AST) -> list[str]:
        return paths(self.values(node.func)) if isinstance(node, ast.Call) else []

    def targets(self, call: ast.Call) -> Values:
        """Returns what a call may call. `Op.apply` stands for the class `Op`."""
        match call.func:
            case ast.Attribute(owner, "apply"):
                return self.values(owner, call.func)
        return self.values(call.func)

    def lineage(self, cls: ast.ClassDef) -> list[ast.ClassDef]:
        """Returns the class, and those of its bases that the file defines."""
        found = [cls]
        for one in found:
            found += [b for b in self.values(*one.bases) - {*found} if isinstance(b, ast.ClassDef)]
        return found

    def reach(self, start: Iterable[object], methods: tuple[str, ...] = _ENTRIES) -> list[ast.AST]:
        """Returns the code of `start` and all that it calls. A class stands for its `methods`."""
        nodes: list[ast.AST] = []
        pending, seen = list(start), set()
        while pending:
            if (one := pending.pop()) in seen:
                continue
            seen.add(one)
            if isinstance(one, ast.ClassDef):
                members = (member for cls in self.lineage(one) for member in cls.body)
                pending += [m for m in members if isinstance(m, Def) and m.name in methods]
            elif isinstance(one, Function | ast.Module):
                nodes += (inside := list(executed(body(one))))
                for call in (node for node in inside if isinstance(node, ast.Call)):
                    pending += self.targets(call) | self.values(*arguments(call))
        return nodes
