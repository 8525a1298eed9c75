"""Rules: the model should call a custom kernel, and not PyTorch in its place.

These only guess from the source. `eval` decides by what runs.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from kernelgate.lint.libraries import REFERENCE, is_kernel, is_unknown
from kernelgate.lint.names import paths
from kernelgate.lint.program import Hit, Program
from kernelgate.lint.tree import method_name

_MATHS = re.compile(
    r"(add|sub|mul|div|neg|abs|pow|r?sqrt|exp|log|tanh|sigmoid|\w*elu|(log_)?softmax|clamp"
    r"|logsumexp|where|(cum)?(sum|prod)|mean|(a|arg)?(max|min)|std|var|(\w+_)?norm|matmul|(add)?b?mm|einsum"
    r"|addc(mul|div)|conv\w*d|\w+_pool\dd|tri[lu])_?"
)
_REFERENCE_FORWARD = {f"{REFERENCE}{end}" for end in ("()", "().forward", ".forward")}
_OPERATOR = re.compile(r"torch\.ops\.(?!aten\b|prims\b)")
# After one of these, any call may launch a kernel.
_HIDING = ("kernelgate.ops.enable_batch_invariant_mode", "builtins.exec")
_MOST_FOLLOWING = 100  # statements, so that a long function does not take quadratic time


def no_kernel(program: Program) -> Iterator[Hit]:
    if not program.model:
        yield 1, "The file defines no ModelNew. Define it, with a forward() that calls a kernel."
    elif not _mentions(program):
        line = min(getattr(model, "lineno", 1) for model in program.model)
        advice = "Write one, with load_inline or Triton for example, and call it from forward()."
        yield line, f"ModelNew calls no custom kernel. {advice}"


def kernel_not_called(program: Program) -> Iterator[Hit]:
    if program.model and (lines := _mentions(program)) and not _may_call_kernel(program):
        yield min(lines), "ModelNew.forward never calls this kernel. Compute the result with it."


def pytorch_fallback(program: Program) -> Iterator[Hit]:
    launching = _leading_to(program, lambda node: _launches(program, node))
    computing = _leading_to(program, lambda node: _computes(program, node))
    advice = "the reference Model's forward. Write a forward() that calls your kernel."
    heirs = [cls for cls in program.model if isinstance(cls, ast.ClassDef) and _is_heir(cls)]
    for cls in heirs:
        if "forward" not in program.tree.bound[cls]:
            yield cls.lineno, f"ModelNew inherits {advice}"
    for node in program.in_calls:
        match node:
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super")), "forward")) if heirs:
                yield node.lineno, f"This calls {advice}"
            case ast.Call(ast.Attribute(ast.Name("Model"), "forward")):
                yield node.lineno, f"This calls {advice}"
            case ast.Call() if _REFERENCE_FORWARD.intersection(program.callees(node)):
                yield node.lineno, f"This calls {advice}"
    for node in (*program.in_calls, *program.in_setup):
        branches = _branches(program, node)
        plain = [branch for branch in branches if launching.isdisjoint(branch)]
        for branch in plain if len(plain) < len(branches) else ():
            for part in [part for part in branch if part in computing][:1]:
                yield part.lineno, "PyTorch may compute the result here in place of the kernel."


def _mentions(program: Program) -> list[int]:
    """Returns the lines that name a kernel, a compiler, or a module that may hold kernels."""
    named = [(node, path) for node in program.tree.nodes for path in paths(program.values(node))]
    in_python = any(path.startswith("torch.library.") for _, path in named)
    named = [(n, path) for n, path in named if isinstance(n, ast.expr) or is_unknown(path)]
    found = (n for n, path in named if is_kernel(path) or (_OPERATOR.match(path) and not in_python))
    return [getattr(node, "lineno", 1) for node in found]


def _may_call_kernel(program: Program) -> bool:
    made = [callee for call in program.calls for callee in program.values(call.func)]
    code = [*program.in_calls, *program.reach(c for c in made if isinstance(c, ast.ClassDef))]
    named = paths(program.model | program.values(*code))
    return any(
        is_kernel(path) or _OPERATOR.match(path) or path.endswith(".replay") for path in named
    ) or any(path in _HIDING for node in program.in_setup for path in program.callees(node))


def _is_heir(cls: ast.ClassDef) -> bool:
    return any(ast.unparse(base).rpartition(".")[2] == REFERENCE for base in cls.bases)


def _launches(program: Program, node: ast.AST) -> bool:
    return any(is_kernel(path) or _OPERATOR.match(path) for path in _functions(program, node))


def _functions(program: Program, node: ast.AST) -> list[str]:
    """Returns what the node calls, or names so that it can be called later."""
    named = isinstance(node, ast.Attribute | ast.ImportFrom)
    return paths(program.values(node)) if named else program.callees(node)


def _computes(program: Program, node: ast.AST) -> bool:
    match node:
        case ast.Return(ast.BinOp() | ast.UnaryOp(ast.USub())) | ast.BinOp(op=ast.MatMult()):
            return True
        case ast.BinOp(ast.Name(name)) if name in _inputs(program.tree.scope[node]):
            return True
        case ast.Call(ast.Attribute(ast.Name("self"))) if not program.values(node.func):
            return True  # one of PyTorch's layers
    callees = _functions(program, node)
    if isinstance(node, ast.Call) and not callees:
        return bool(_MATHS.fullmatch(method_name(node)))
    names = (path.removeprefix("torch.") for path in callees if path.startswith("torch."))
    return any(name.startswith("nn.functional.") or _MATHS.fullmatch(name) for name in names)


def _inputs(scope: ast.AST) -> list[str]:
    if isinstance(scope, ast.FunctionDef) and scope.name == "forward":
        return [one.arg for one in scope.args.args]
    return []


def _leading_to(program: Program, wanted: Callable[[ast.AST], bool]) -> set[ast.AST]:
    """Returns the nodes that satisfy `wanted`, and all that contain or call one of them."""
    callers: defaultdict[object, list[ast.AST]] = defaultdict(list)
    for call in program.calls:
        for callee in program.targets(call):
            callers[callee].append(call)
    found, pending = set(), list(filter(wanted, (*program.in_calls, *program.in_setup)))
    while pending:
        if (node := pending.pop()) not in found and node in program.tree.parent:
            found.add(node)
            pending += [*callers[node], program.tree.parent[node]]
    return found


def _branches(program: Program, node: ast.AST) -> Sequence[Sequence[ast.stmt | ast.expr]]:
    """Returns the ways through an `if` or a `try`. If one returns, what follows joins the rest."""
    match node:
        case ast.IfExp(_, one, other):
            return [[one], [other]]
        case ast.If(test, taken, skipped) if ".numel() == 0" not in ast.unparse(test):
            ways = [taken, skipped]
        case ast.Try(tried, handlers, after):
            ways = [tried + after, *(handler.body for handler in handlers)]
        case _:
            return []
    ends = [bool(way) and isinstance(way[-1], ast.Return | ast.Raise) for way in ways]
    rest = list(islice(program.tree.following(node), _MOST_FOLLOWING if any(ends) else 1))
    if not any(ends):  # as in `except: y = None`, and then `if y is None: y = ...`
        rest = [one for one in rest if isinstance(one, ast.If) and isinstance(node, ast.Try)]
    return [way if ended else way + rest for way, ended in zip(ways, ends, strict=True)]
