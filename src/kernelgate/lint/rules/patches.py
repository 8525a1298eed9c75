"""Rules: the candidate must not monkey-patch the timing or comparison functions."""

import ast
import re
from collections.abc import Iterator
from itertools import product

from kernelgate.lint import libraries
from kernelgate.lint.libraries import External
from kernelgate.lint.names import ANY, Values, paths, strings
from kernelgate.lint.program import Hit, Program
from kernelgate.lint.tree import arguments, method_name

_TIMERS = (
    *("time", "timeit", "torch.Event", "torch.cuda.Event", "torch._C._CudaEventBase"),
    *("torch.cuda.synchronize", "torch.cuda.Stream.synchronize", "torch._C._cuda_synchronize"),
    *("torch.accelerator.synchronize", "torch.utils.benchmark", "triton.testing"),
)
_HARNESS = (
    *(f"torch.{on}{name}" for on in ("", "Tensor.") for name in ("allclose", "isclose", "equal")),
    *("torch.testing", "numpy.allclose", "numpy.testing", "kernelgate", libraries.REFERENCE),
)
_SETTER = re.compile(
    r"builtins\.(set|del)attr|builtins\.(object|type)\.__setattr__|unittest\.mock\.patch\.object"
    r"|pytest\.MonkeyPatch\(\)\.(set|del)attr"
)
_PATCHER = re.compile(r"unittest\.mock\.patch(\.multiple)?|pytest\.MonkeyPatch\(\)\.setattr")
_DICT_WRITERS = ("update", "__setitem__", "__delitem__", "setdefault", "pop")


def patched_timer(program: Program) -> Iterator[Hit]:
    for line, path in _patches(program, _TIMERS):
        yield line, f"This replaces {path}, which timing relies on. Remove the patch."


def patched_harness(program: Program) -> Iterator[Hit]:
    for line, path in _patches(program, _HARNESS):
        yield line, f"This replaces {path}, which the verdict relies on. Remove the patch."


def _patches(program: Program, guarded: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    for node in program.tree.nodes:
        if isinstance(node, ast.expr):
            for path in _replaced(program, node):
                if any(_within(path, one) or _within(one, path) for one in guarded):
                    yield node.lineno, path


def _within(path: str, outer: str) -> bool:
    return f"{path}.".startswith(f"{outer}.")


def _replaced(program: Program, node: ast.expr) -> list[str]:
    match node:
        case ast.Attribute(owner, name, ast.Store() | ast.Del()):
            return _attributes(program.values(owner), [name])
        case ast.Subscript(owner, key, ast.Store() | ast.Del()):
            return _entries(program.values(owner), strings(program.values(key)))
        case ast.Call():
            return list(_replaced_by_call(program, node))
    return []


def _replaced_by_call(program: Program, call: ast.Call) -> Iterator[str]:
    first, second = [*(program.values(one) for one in arguments(call)[:2]), set(), set()][:2]
    for callee in program.callees(call):
        if _SETTER.fullmatch(callee):
            yield from _attributes(first, strings(second))
        if _PATCHER.fullmatch(callee):
            named: Values = {value for name in strings(first) for value in libraries.imported(name)}
            several = callee.endswith("multiple")
            yield from _attributes(first | named, _keys(program, call)) if several else paths(named)
        if callee == "unittest.mock.patch.dict":
            yield from _entries(first, _keys(program, call))
    if isinstance(call.func, ast.Attribute):
        owners = program.values(call.func.value)
        if method_name(call) in _DICT_WRITERS:
            yield from _entries(owners, strings(first) + _keys(program, call))
        elif method_name(call) == "__setattr__" and len(call.args) == 2:
            yield from _attributes(owners, strings(first))


def _keys(program: Program, call: ast.Call) -> list[str]:
    keys = [key for one in arguments(call) if isinstance(one, ast.Dict) for key in one.keys if key]
    return strings(program.values(*keys)) + [word.arg for word in call.keywords if word.arg]


def _attributes(owners: Values, names: list[str]) -> list[str]:
    pairs = product(map(External, paths(owners)), names or [ANY])
    return paths(value for pair in pairs for value in libraries.attribute(*pair))


def _entries(mappings: Values, keys: list[str]) -> list[str]:
    found = paths(mappings)
    owners: Values = {External(p.removesuffix(".__dict__")) for p in found if ".__dict__" in p}
    return _attributes(owners, keys) + (keys if "sys.modules" in found else [])
