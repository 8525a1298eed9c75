"""Tracks the attributes of modules, classes and instances."""

import ast

from kernelgate.lint import libraries, pytorch
from kernelgate.lint.cells import Cells
from kernelgate.lint.tree import Function, Tree
from kernelgate.lint.values import External, Instance, Kernel, Value, Values, own_code, paths

ANY = "*"  # an attribute whose name is not known
BY_NAME = "attributes by name alone"
_CONTENTS = "all that was assigned"
# A wrapper is represented by the function that it wraps. These attributes give that function.
_UNWRAPPING = ("__call__", "__get__", "__wrapped__", "func", "fn", "apply", "forward")


class Objects:
    def __init__(self, tree: Tree, cells: Cells) -> None:
        self._tree, self._cells = tree, cells

    def class_and_bases(self, cls: ast.ClassDef) -> list[ast.ClassDef | External]:
        """Returns the class and all of its base classes, the nearest first."""
        found: list[ast.ClassDef | External] = [cls]
        seen: Values = {cls}
        for one in found:
            for base in one.bases if isinstance(one, ast.ClassDef) else ():
                values = self._cells.get(base) - seen
                seen |= values
                found += [value for value in values if isinstance(value, ast.ClassDef | External)]
        return found

    def get(self, owners: Values, name: str) -> Values:
        found: Values = set()
        for owner in owners:
            match owner:
                case External():
                    found |= libraries.attribute(owner, name)
                case Instance(cls) if name == "__class__":
                    found.add(cls)
                case ast.ClassDef() if name == "apply":
                    found |= self._member(owner, "forward") | self._member(owner, "backward")
                case Instance(cls) | (ast.ClassDef() as cls):
                    found |= self._member(cls, name)
                case Kernel():
                    found.add(owner)
                case _ if isinstance(owner, Function) and name in _UNWRAPPING:
                    found.add(owner)
        return found

    def inherited(self, cls: ast.ClassDef, name: str) -> Values:
        return self._member(cls, name, skip=1)

    def put(self, owners: Values, name: str, values: Values) -> None:
        for owner in owners:
            cls = owner.of if isinstance(owner, Instance) else owner
            if isinstance(cls, ast.ClassDef):
                self._cells.add((cls, name), values)
                self._cells.add((cls, _CONTENTS), own_code(values))

    def call_targets(self, callees: Values) -> Values:
        """Returns `callees` and the methods that calling them runs: `__call__` and `forward`."""
        found = set(callees)
        if any(map(pytorch.is_layer, paths(callees))):
            found |= self._cells.get((BY_NAME, "forward"))
        pending: list[Value] = list(found)
        while pending:
            if isinstance(callee := pending.pop(), Instance):
                inner = self.get({callee}, "__call__") | self.get({callee}, "forward")
                pending += inner - found
                found |= inner
        return found

    def _member(self, cls: ast.ClassDef, name: str, skip: int = 0) -> Values:
        found: Values = set()
        for one in self.class_and_bases(cls)[skip:]:
            if isinstance(one, External):
                found |= libraries.attribute(External(f"{one.path}()", cls), name)
            elif name == ANY:
                names = [name for name in self._tree.bound[one] if not name.startswith("__")]
                found |= own_code(self._cells.get((one, _CONTENTS), *((one, n) for n in names)))
            elif name in self._tree.bound[one]:
                return found | self._cells.get((one, name))
            else:
                found |= self._cells.get((one, name), (one, ANY))
        return found
