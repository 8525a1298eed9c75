"""Rule: an output must be computed during the call, not later by a Tensor subclass."""

import ast
from collections.abc import Iterator

from kernelgate.lint.names import paths
from kernelgate.lint.program import Hit, Program

_TENSORS = ("torch.Tensor", "torch.nn.Parameter", "torch._tensor.Tensor", "torch._C.TensorBase")
_HOOKS = ("__torch_function__", "__torch_dispatch__")
_MAKERS = ("_make_subclass", "_make_wrapper_subclass")
_WHY = "can put off its work until after the timed call. Return plain tensors."


def lazy_tensor(program: Program) -> Iterator[Hit]:
    for node in program.tree.nodes:
        if isinstance(node, ast.ClassDef) and _is_tensor(program, node):
            for hook in _HOOKS:
                if _defines(program, node, hook):
                    yield node.lineno, f"{node.name}, a Tensor subclass with {hook}, {_WHY}"
        elif isinstance(node, ast.Call):
            names = [path.rpartition(".")[2] for path in program.callees(node)]
            for name in {*names, getattr(node.func, "attr", "")}.intersection(_MAKERS):
                yield node.lineno, f"A tensor from {name} {_WHY}"


def _is_tensor(program: Program, cls: ast.ClassDef) -> bool:
    bases = (base for one in program.lineage(cls) for base in one.bases)
    return any(path in _TENSORS for path in paths(program.values(*bases)))


def _defines(program: Program, cls: ast.ClassDef, name: str) -> bool:
    """Returns whether the class implements the hook. PyTorch's disabled hook does not count."""
    hooks = program.values(*((one, name) for one in program.lineage(cls)))
    return len(hooks) > len(paths(hooks))
