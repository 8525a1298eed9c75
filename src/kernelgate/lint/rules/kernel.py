"""Rule: the model must call a custom kernel."""

from collections.abc import Iterator

from kernelgate.lint import libraries
from kernelgate.lint.program import Hit, Program
from kernelgate.lint.values import paths

_REPLAYS = ("torch.cuda.CUDAGraph().replay", "torch.cuda.graphs.CUDAGraph().replay")
_MODE = "kernelgate.ops.enable_batch_invariant_mode"


def no_kernel(program: Program) -> Iterator[Hit]:
    if _reaches_kernel(program):
        return
    built = [
        node.lineno
        for node in program.tree.nodes
        if hasattr(node, "lineno")
        and any(map(libraries.builds_kernel, program.callees(node) or paths(program.values(node))))
    ]
    if not program.model:
        yield 1, "The file defines no ModelNew. Define it, with a forward() that calls a kernel."
    elif built:
        yield min(built), "ModelNew.forward never calls this kernel. Compute the result with it."
    else:
        yield (
            program.model_line,
            "ModelNew calls no custom kernel. Write one, with load_inline or Triton for example, "
            "and call it from forward().",
        )


def _reaches_kernel(program: Program) -> bool:
    if program.is_kernel(program.entries) or any(map(program.launches, program.in_calls)):
        return True
    replays = any(path in _REPLAYS for node in program.in_calls for path in program.callees(node))
    return any(
        _MODE in program.callees(node) or (replays and program.launches(node))
        for node in program.in_setup
    )
