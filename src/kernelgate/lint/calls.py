"""Infers which functions a call runs, what their parameters receive, and what they return."""

import ast
from collections.abc import Sequence

from kernelgate.lint import libraries, pytorch
from kernelgate.lint.cells import Cells
from kernelgate.lint.objects import ANY, BY_NAME, Objects
from kernelgate.lint.tree import Function, Tree, method_name
from kernelgate.lint.values import (
    KERNEL,
    OPERATOR,
    TENSOR,
    External,
    Fragment,
    Instance,
    Values,
    own_code,
    paths,
    strings,
)

RUNS, RETURNS = "what it runs", "what it returns"
STORING = ("append", "extend", "insert", "update", "setdefault", "add_module", "register_module")

_COLLECTIONS = ("list", "tuple", "dict", "set", "sorted", "reversed", "zip", "enumerate", "iter")
_TRANSPARENT = {
    *(f"builtins.{name}" for name in (*_COLLECTIONS, "next", "str")),
    *(f"torch.nn.{name}" for name in ("Sequential", "ModuleList", "ModuleDict")),
    *("collections.OrderedDict", "typing.cast"),
}
_INSPECTORS = {f"builtins.{n}" for n in ("hasattr", "isinstance", "callable", "print", "len", "id")}
_IMPORTERS = ("importlib.import_module", "builtins.__import__", "sys.modules.get")


class Calls:
    def __init__(self, tree: Tree, cells: Cells, objects: Objects) -> None:
        self._tree, self._cells, self._objects = tree, cells, objects

    def call(
        self, site: ast.AST, callees: Values, given: Sequence[Values], named: dict[str, Values]
    ) -> Values:
        """Returns a call's possible results, and stores its callees in the cell `(site, RUNS)`."""
        passed: Values = set().union(*given, *named.values())
        callees = self._objects.call_targets(callees)
        found: Values = set()
        if OPERATOR in callees:
            self._cells.add(OPERATOR, own_code(passed) if TENSOR not in passed else ())
            callees |= self._cells.get(OPERATOR)
            found.add(OPERATOR)
        for callee in callees:
            if isinstance(callee, Function):
                found |= self._enter(site, callee, given, named)
            elif isinstance(callee, ast.ClassDef):
                found |= self._construct(site, callee, given, named)
            elif isinstance(callee, External) and callee != OPERATOR:
                found |= self._call_external(site, callee, given, passed)
        if External("types.SimpleNamespace") in callees:
            for name, values in named.items():
                self._cells.add((BY_NAME, name), own_code(values))
        if KERNEL in callees:
            found.add(KERNEL)
        if TENSOR in passed and (KERNEL in callees or OPERATOR in callees):
            found.add(TENSOR)
        self._cells.add((site, RUNS), callees)
        return found

    def _enter(
        self, site: ast.AST, function: Function, given: Sequence[Values], named: dict[str, Values]
    ) -> Values:
        names = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
        if names and self._is_implicit(site, function, names[0]):
            del names[0]
        for name, values in zip(names, given, strict=False):
            self._cells.add((function, name), values)
        if function.args.vararg:
            self._cells.add((function, function.args.vararg.arg), set().union(*given[len(names) :]))
        for name, values in named.items():
            if name not in self._tree.bound[function] and function.args.kwarg:
                name = function.args.kwarg.arg
            self._cells.add((function, name), values)
        self._cells.add((site, RUNS), {function})
        return self._cells.get((function, RETURNS))

    def _is_implicit(self, site: ast.AST, function: Function, first: str) -> bool:
        match site:
            case ast.Call(args=[ast.Name(name), *_]) if name == first:
                return False
        return first in ("self", "ctx") or self._tree.takes_instance(function)

    def _construct(
        self, site: ast.AST, cls: ast.ClassDef, given: Sequence[Values], named: dict[str, Values]
    ) -> Values:
        for name in ("__new__", "__init__", "__post_init__"):
            for method in self._objects.get({cls}, name):
                if isinstance(method, Function):
                    self._enter(site, method, given, named)
        if "__init__" not in self._tree.bound[cls]:
            # A class without `__init__`, such as a dataclass or a Sequential, stores its arguments.
            self._objects.put({cls}, ANY, own_code(set().union(*given, *named.values())))
        return {Instance(cls)}

    def _call_external(
        self, site: ast.AST, callee: External, given: Sequence[Values], passed: Values
    ) -> Values:
        path, first, second = callee.path, *[*given, set(), set()][:2]
        if path in _TRANSPARENT:
            return passed
        if path in _INSPECTORS:
            return set()
        if path == "builtins.getattr":
            members = (self._objects.get(first, name) for name in strings(second) or [ANY])
            return set().union(*members, *given[2:])
        if path == "builtins.vars":
            return self._objects.get(first, "__dict__")
        if path == "builtins.type":
            return self._objects.get(first, "__class__")
        if path in _IMPORTERS and strings(first):
            whole = path != "builtins.__import__" or len(getattr(site, "args", ())) > 3
            names = [n if whole else n.partition(".")[0] for n in strings(first)]
            return set().union(*map(libraries.imported, names))
        found: Values = {
            External(one.path, site) if isinstance(one, External) and _is_object(one) else one
            for one in libraries.result(callee)
        }
        if KERNEL in found:
            return found | (passed & {TENSOR})
        if pytorch.is_known(path):
            return found
        return found | self._wrap(site, given, passed)

    def _wrap(self, site: ast.AST, given: Sequence[Values], passed: Values) -> Values:
        """Handles a call of an unknown library, which may call or wrap its arguments."""
        found = own_code(passed) | {one for one in passed if isinstance(one, Fragment)}
        found |= {KERNEL} if any(map(libraries.builds_kernel, paths(passed))) else set()
        if isinstance(site, ast.Call) and method_name(site) not in STORING:
            for function in passed:
                if isinstance(function, Function):
                    found |= own_code(self._enter(site, function, given[1:], {}))
        opaque = [path for path in paths(passed) if libraries.may_be_kernel(path)]
        return found | {*map(External, opaque)} | (passed & {OPERATOR})


def _is_object(value: External) -> bool:
    return value != TENSOR and value.path.endswith("()") and not pytorch.is_layer(value.path)
