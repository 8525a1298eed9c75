"""Finds what each expression may be: a library's object, the file's own code, or a short string.

The order of statements is ignored, a container stands for its elements, and the attributes of the
file's own objects are told apart by name alone.
"""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import islice, product, starmap

from kernelgate.lint import libraries
from kernelgate.lint.libraries import KERNEL, External
from kernelgate.lint.tree import Function, Tree, arguments, decorated

# A string literal's node stands for text that may be C++. A class stands for its instances too.
Value = External | str | ast.AST
Values = set[Value]

ANY = "*"  # an attribute whose name is not known
_RETURNS = "what it returns"
_ROUNDS, _MOST_VALUES, _LONGEST_STRING = 8, 32, 80
_IMPORTERS = ("importlib.import_module", "builtins.__import__", "sys.modules.get")
_STORING = ("append", "extend", "insert", "update", "setdefault")
_KEEPING = (
    *("get", "pop", "result", "values", "items"),
    *("to", "cuda", "eval", "enter_context", "__call__"),
)


def _fill(template: str, *texts: str) -> str:
    """Formats a string. Python's own method would allocate a field width of a billion."""
    rest = iter(texts)
    return re.sub(r"%s|\{\}", lambda _: next(rest, ""), template)


_EDITS: dict[str, Callable[..., str]] = {"format": _fill} | {
    name: getattr(str, name)
    for name in ("lower", "upper", "strip", "replace", "removeprefix", "removesuffix")
}


def paths(values: Iterable[Value]) -> list[str]:
    return sorted(value.path for value in values if isinstance(value, External))


def strings(values: Iterable[Value]) -> list[str]:
    return sorted(value for value in values if isinstance(value, str))


class Names:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # By node, by variable, by attribute's name, or by function and `_RETURNS`.
        self._values: defaultdict[Hashable, Values] = defaultdict(set)
        for _ in range(_ROUNDS):
            self._has_grown = False
            for node in tree.nodes:
                self._visit(node)
            if not self._has_grown:
                break

    def __call__(self, *keys: Hashable) -> Values:
        return set().union(*(self._values.get(key, ()) for key in keys))

    def variable(self, node: ast.AST, name: str) -> Values:
        scope, _ = variable = self._tree.variable(node, name)
        if name in self._tree.bound[scope]:
            return self(variable)
        builtin = f"builtins.{name}" if hasattr(builtins, name) else None
        if path := libraries.PROBLEM_NAMES.get(name, builtin):
            return {External(path)}
        return self.members(starred, name) if (starred := self((scope, "*"))) else set()

    def members(self, owners: Values, *names: str) -> Values:
        external = [owner for owner in owners if isinstance(owner, External)]
        found: Values = {v for o in external for n in names for v in libraries.attribute(o, n)}
        return found if owners and len(external) == len(owners) else found | self(*names, ANY)

    def _add(self, key: Hashable, values: Iterable[Value]) -> None:
        known = self._values[key]
        if len(known) < _MOST_VALUES and (new := set(values) - known):
            known.update(sorted(new, key=_order)[:_MOST_VALUES])
            self._has_grown = True

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.expr():
                self._values[node] = set(sorted(self._evaluate(node), key=_order)[:_MOST_VALUES])
            case ast.Import(aliases):
                for alias in aliases:
                    path = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._bind(node, alias.asname or path, libraries.imported(path))
                    self._add(node, libraries.imported(path))
            case ast.ImportFrom(module, aliases, level):
                for alias in aliases:
                    path = f"{'beside' if level else module}.{alias.name}".removesuffix(".*")
                    self._bind(node, alias.asname or alias.name, libraries.imported(path))
                    self._add(node, libraries.imported(path))
            case ast.Assign(targets, value):
                for target in targets:
                    self._store(target, value)
            case ast.AnnAssign() | ast.AugAssign() if node.value:
                self._store(node.target, node.value)
            case ast.For(target, value) | ast.withitem(value, ast.expr() as target):
                self._store(target, value)
            case ast.comprehension(target, value):
                self._store(target, value)
            case ast.Return(ast.expr() as value):
                self._add((self._tree.scope[node], _RETURNS), self(value))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                compiled = any(map(libraries.is_kernel, paths(self(*node.decorator_list))))
                self._bind(node, node.name, {External(KERNEL) if compiled else node})
                if decorated(node, "property", "cached_property"):
                    self._add(node.name, self((node, _RETURNS)))

    def _evaluate(self, node: ast.expr) -> Values:
        parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        match node:
            case ast.Name(name):
                return self.variable(node, name)
            case ast.Attribute(owner, name):
                return self.members(self(owner), name)
            case ast.Subscript(owner, key) if "sys.modules" in paths(self(owner)):
                return {one for name in strings(self(key)) for one in libraries.imported(name)}
            case ast.Subscript(owner, ast.Slice(None, None, ast.UnaryOp(ast.USub()))):
                return {one[::-1] if isinstance(one, str) else one for one in self(owner)}
            case ast.Subscript(owner):
                return self(owner)
            case ast.IfExp(_, one, other):
                return self(one, other)
            case ast.Compare() | ast.UnaryOp():
                return set()
            case ast.Lambda(_, result):
                self._add((node, _RETURNS), self(result))
                return {node}
            case ast.Call(ast.Attribute(ast.Constant(""), "join"), [ast.List(parts)]):
                return {*_literals(self(*parts)), *self._joined(parts)}
            case ast.Call(ast.Attribute(text, name), given) if name in _EDITS and strings(
                self(text)
            ):
                return {*_literals(self(text, *given)), *self._joined([text, *given], _EDITS[name])}
            case ast.Call(ast.Name("chr"), [ast.Constant(int(code))]) if 0 <= code < 128:
                return {chr(code)}
            case ast.Call():
                return self._call(node)
            case ast.NamedExpr(target, value):
                self._store(target, value)
            case ast.Constant(str(text)):
                return {node if ";" in text or len(text) > _LONGEST_STRING else text}
            case ast.JoinedStr():
                inserted = [part for part in parts if isinstance(part, ast.FormattedValue)]
                return {node, *_literals(self(*inserted)), *self._joined(parts)}
            case ast.BinOp(text, ast.Mod(), given):
                filled = self._joined([text, *getattr(given, "elts", [given])], _fill)
                return {*_literals(self(*parts)), *filled}
            case ast.BinOp(_, operator):
                joined = self._joined(parts) if isinstance(operator, ast.Add) else ()
                return {*_literals(self(*parts)), *joined}
        return self(*parts)

    def _joined(
        self, parts: Sequence[ast.expr], join: Callable[..., str] = lambda *texts: "".join(texts)
    ) -> list[str]:
        choices = islice(product(*(strings(self(part)) for part in parts)), _MOST_VALUES)
        with suppress(TypeError):  # the wrong number of arguments
            return [text for text in starmap(join, choices) if len(text) <= _LONGEST_STRING]
        return []

    def _call(self, call: ast.Call) -> Values:
        callees, passed = self(call.func), self(*arguments(call))
        first, second = [*map(self, call.args[:2]), set(), set()][:2]
        own = [callee for callee in callees if isinstance(callee, Function)]
        for function in own:
            self._pass(call, function)
        found = self(*((function, _RETURNS) for function in own))
        match call.func:
            case ast.Name("getattr"):
                return self.members(first, *strings(second) or [ANY])
            case ast.Name("setattr"):
                for name in strings(second) or [ANY]:
                    self._add(name, _held(self(*call.args[2:])))
            case ast.Name("vars" | "type" as name):
                return self.members(first, "__dict__" if name == "vars" else "__class__")
            case ast.Attribute(owner, name):
                if name in _STORING and call.args:
                    self._store(owner, call.args[-1])
                found |= self(owner) if name in _KEEPING else {*_literals(self(owner))}
                if paths(callees) == [KERNEL] and not name.startswith("get_"):
                    return found  # a launch, which returns tensors
        if strings(first) and not set(paths(callees)).isdisjoint(_IMPORTERS):
            return {one for name in strings(first) for one in libraries.imported(name)}
        classes = {callee for callee in callees if isinstance(callee, ast.ClassDef)}
        for path in paths(callees | self(*(base for cls in classes for base in cls.bases))):
            found |= libraries.result(path, call)
        if not own:  # it may hold, wrap or call what it is given, as `partial` and `map` do
            found |= _held(passed | self(*((one, _RETURNS) for one in passed)))
            for word in call.keywords:
                self._add(word.arg, _held(self(word.value)))
        return found | classes

    def _pass(self, call: ast.Call, function: Function) -> None:
        names = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
        given = zip((n for n in names if n not in ("self", "cls", "ctx")), call.args, strict=False)
        for name, value in (*given, *((word.arg, word.value) for word in call.keywords)):
            self._add((function, name), self(value))

    def _store(self, target: ast.expr, value: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self._bind(target, name, self(value))
            case ast.Attribute(_, name):
                self._add(name, self(value))
            case ast.Subscript(inner) | ast.Starred(inner):
                self._store(inner, value)
            case ast.Tuple(parts) | ast.List(parts):
                values = getattr(value, "elts", ())
                for index, part in enumerate(parts):
                    self._store(part, values[index] if len(values) == len(parts) else value)

    def _bind(self, node: ast.AST, name: str, values: Iterable[Value]) -> None:
        self._add(variable := self._tree.variable(node, name), values)
        if isinstance(variable[0], ast.ClassDef):
            self._add(name, self(variable))


def _held(values: Values) -> Values:
    """Leaves out modules and strings, since a call that takes one seldom returns it."""
    kept: Values = {v for v in values if isinstance(v, ast.AST) or getattr(v, "made_at", None)}
    return kept | ({External(KERNEL)} if any(map(libraries.is_kernel, paths(values))) else set())


def _literals(values: Values) -> list[Value]:
    return [value for value in values if isinstance(value, ast.Constant | ast.JoinedStr)]


def _order(value: Value) -> tuple[int, str]:
    """Sorts values, so that a full set drops the same ones in every run."""
    text = value.path if isinstance(value, External) else value if isinstance(value, str) else ""
    return len(text), text or str(getattr(value, "lineno", ""))
