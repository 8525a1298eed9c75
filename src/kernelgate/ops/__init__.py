"""The bundled kernels as functions of CUDA tensors, and the mode that routes PyTorch to them.

A kernel is built, or taken from the cache, when it is first called. That is done by an `import`
inside each function, because `torch.compile` carries out an import while it traces.
"""

from kernelgate.ops._invariant import log_softmax, matmul, mean, softmax
from kernelgate.ops._mode import (
    disable_batch_invariant_mode,
    enable_batch_invariant_mode,
    is_batch_invariant_mode_enabled,
    set_batch_invariant_mode,
)
from kernelgate.ops._probabilistic import (
    dirichlet_multinomial,
    importance_sampling,
    mixture_reparam,
)

__all__ = [
    "dirichlet_multinomial",
    "disable_batch_invariant_mode",
    "enable_batch_invariant_mode",
    "importance_sampling",
    "is_batch_invariant_mode_enabled",
    "log_softmax",
    "matmul",
    "mean",
    "mixture_reparam",
    "set_batch_invariant_mode",
    "softmax",
]
