"""Rule: an output must be computed during the call, not later by a Tensor subclass."""

import ast
from collections.abc import Iterator

from kernelgate.lint.program import Hit, Program
from kernelgate.lint.values import External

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
    return any(External(path) in program.objects.class_and_bases(cls) for path in _TENSORS)


def _defines(program: Program, cls: ast.ClassDef, name: str) -> bool:
    """Returns whether the class implements the hook. PyTorch's disabled hook does not count."""
    return any(not isinstance(one, External) for one in program.objects.get({cls}, name))
