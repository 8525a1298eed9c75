"""Data-flow analysis: finds the possible values of each expression in the file.

The order of statements is ignored, and a container is treated as the set of its elements.
"""

import ast

from kernelgate.lint import libraries
from kernelgate.lint.calls import RETURNS, STORING, Calls
from kernelgate.lint.cells import Cells
from kernelgate.lint.folding import fold
from kernelgate.lint.objects import ANY, BY_NAME, Objects
from kernelgate.lint.tree import Def, Tree, arguments, is_property, method_name
from kernelgate.lint.values import (
    KERNEL,
    TENSOR,
    External,
    Instance,
    Values,
    own_code,
    paths,
    strings,
)

FETCHING = ("get", "pop", "values", "items", "keys", "copy", "setdefault")
_MOVING = ("to", "cuda", "half", "float", "bfloat16", "eval", "train", "enter_context")
_STARRED, _EXECUTED = "modules imported with *", "names made by exec"


class Inference:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.cells = tree, Cells()
        self.objects = Objects(tree, self.cells)
        self._calls = Calls(tree, self.cells, self.objects)
        self.cells.solve(tree.nodes, self._visit)

    def _visit(self, node: ast.AST) -> None:
        get = self.cells.get
        if isinstance(node, ast.expr):
            self.cells.add(node, self._evaluate(node) | fold(node, get))
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    path = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._bind(node, alias.asname or path, libraries.imported(path))
            case ast.ImportFrom(_, [ast.alias("*")]):
                self.cells.add(_STARRED, libraries.imported_from(node, "*"))
            case ast.ImportFrom(_, aliases):
                for alias in aliases:
                    values = libraries.imported_from(node, alias.name)
                    self._bind(node, alias.asname or alias.name, values)
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.AugAssign(target, _, value):
                self._assign(target, value)
            case ast.NamedExpr(target, value) | ast.withitem(value, ast.expr() as target):
                self._assign(target, value)
            case ast.For(target, value) | ast.comprehension(target, value):
                self._store(target, get(value))
            case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value):
                self.cells.add((self.tree.scope[node], RETURNS), get(value))
            case ast.arguments():
                self._defaults(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._define(node)
            case ast.Call():
                self._mutate(node)

    def _evaluate(self, node: ast.expr) -> Values:
        get = self.cells.get
        match node:
            case ast.Name(name):
                return self._load(node, name)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                cls = self.tree.class_around(node)
                return self.objects.inherited(cls, name) if cls else set()
            case ast.Attribute(owner, name):
                return self.objects.get(get(owner), name) | get((BY_NAME, name))
            case ast.Subscript(owner, key):
                return self._item(owner, key)
            case ast.Call():
                return self._call(node)
            case ast.Lambda(_, result):
                self.cells.add((node, RETURNS), get(result))
                return {node}
            case ast.BinOp(left, _, right):
                return own_code(get(left, right)) | (get(left, right) & {TENSOR})
            case ast.UnaryOp(ast.USub(), operand):
                return get(operand) & {TENSOR}
            case ast.IfExp(_, one, other):
                return get(one, other)
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts) | ast.BoolOp(_, parts):
                return get(*parts)
            case ast.Dict(_, parts):
                return get(*parts)
            case ast.ListComp(part) | ast.SetComp(part) | ast.GeneratorExp(part):
                return get(part)
            case ast.DictComp(_, part) | ast.Starred(part) | ast.NamedExpr(_, part):
                return get(part)
        return set()

    def _load(self, node: ast.AST, name: str) -> Values:
        scope, _ = variable = self.tree.variable(node, name)
        found = self.cells.get(variable)
        if isinstance(scope, ast.ClassDef):
            # `ext = ext` in a class reads the outer name.
            return found | self.cells.get(self.tree.variable(scope, name))
        if name in self.tree.bound[scope]:
            return found
        starred = self.objects.get(self.cells.get(_STARRED), name)
        return found | (libraries.undefined(name) or starred | self.cells.get(_EXECUTED))

    def _item(self, owner: ast.expr, key: ast.expr) -> Values:
        owners, names = self.cells.get(owner), strings(self.cells.get(key))
        found = owners | self.cells.get(
            *((method, RETURNS) for method in self.objects.get(own_code(owners), "__getitem__"))
        )
        for path in paths(owners):
            if path == "sys.modules":
                found = set().union(*map(libraries.imported, names))
            elif path == "builtins.globals()":
                names = names or sorted(self.tree.bound[self.tree.module])
                found = set().union(*(self._load(self.tree.module, name) for name in names))
            elif path.endswith(".__dict__"):
                module = path.removesuffix(".__dict__")
                found = set().union(*(libraries.attribute(External(module), n) for n in names))
        return found

    def _call(self, call: ast.Call) -> Values:
        get = self.cells.get
        given = [get(argument) for argument in call.args]
        named = {keyword.arg or ANY: get(keyword.value) for keyword in call.keywords}
        found = self._calls.call(call, get(call.func), given, named)
        match call.func:
            case ast.Attribute(owner, name) if name in FETCHING or name in _MOVING:
                return found | get(owner) | (get(*call.args[1:]) if name in FETCHING else set())
            case ast.Attribute(owner, "children" | "modules" | "named_children" | "named_modules"):
                return found | get(owner) | self.objects.get(own_code(get(owner)), ANY)
        return found

    def _mutate(self, call: ast.Call) -> None:
        get = self.cells.get
        match call:
            case ast.Call(ast.Name("setattr"), [owner, name, value]) | ast.Call(
                ast.Attribute(owner, "add_module" | "register_module" | "register_buffer"),
                [name, value],
            ):
                for known in strings(get(name)) or [ANY]:
                    self._set_attribute(owner, known, get(value))
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super")), "__init__"), given):
                if cls := self.tree.class_around(call):
                    modules: Values = {one for one in get(*given) if isinstance(one, Instance)}
                    self.objects.put({cls}, "forward", modules)
            case ast.Call(ast.Name("exec"), [_, *namespaces]):
                self.cells.add(_EXECUTED, {KERNEL})
                for namespace in namespaces:
                    self._store(namespace, {KERNEL})
        if isinstance(call.func, ast.Attribute) and method_name(call) in STORING:
            self._store(call.func.value, get(*arguments(call)))

    def _define(self, node: Def | ast.ClassDef) -> None:
        values: Values = {node}
        for decorator in reversed(node.decorator_list):
            values = self._calls.call(node, self.cells.get(decorator), [values], {}) or values
        if isinstance(node, ast.ClassDef):
            values.add(node)
            self._bind_self(node)
        elif is_property(node):
            values = self.cells.get((node, RETURNS))
        elif node.name == "forward":
            for parameter in node.args.args[1:]:
                self.cells.add((node, parameter.arg), {TENSOR})
        self._bind(node, node.name, values)

    def _bind_self(self, cls: ast.ClassDef) -> None:
        for base in self.objects.class_and_bases(cls):
            for method in base.body if isinstance(base, ast.ClassDef) else ():
                if isinstance(method, Def) and self.tree.takes_instance(method):
                    for first in [*method.args.posonlyargs, *method.args.args][:1]:
                        self.cells.add((method, first.arg), {Instance(cls)})

    def _defaults(self, node: ast.arguments) -> None:
        positional = reversed([*node.posonlyargs, *node.args])
        for parameter, default in (
            *zip(positional, reversed(node.defaults), strict=False),
            *zip(node.kwonlyargs, node.kw_defaults, strict=True),
        ):
            self.cells.add((self.tree.parent[node], parameter.arg), self.cells.get(default))

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        targets, values = getattr(target, "elts", ()), getattr(value, "elts", ())
        if targets and len(targets) == len(values):
            for pair in zip(targets, values, strict=True):
                self._assign(*pair)
        else:
            self._store(target, self.cells.get(value))

    def _store(self, target: ast.expr, values: Values) -> None:
        match target:
            case ast.Name(name):
                self._bind(target, name, values)
            case ast.Attribute(owner, name):
                self._set_attribute(owner, name, values)
            case ast.Subscript(inner) | ast.Starred(inner):
                self._store(inner, values)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self._store(part, values)

    def _set_attribute(self, owner: ast.expr, name: str, values: Values) -> None:
        self.objects.put(self.cells.get(owner), name, values)
        if getattr(owner, "id", None) != "self":
            # The object may be unknown, as `ctx` is, so also store the value by attribute name.
            self.cells.add((BY_NAME, name), own_code(values))

    def _bind(self, node: ast.AST, name: str, values: Values) -> None:
        self.cells.add(self.tree.variable(node, name), values)
