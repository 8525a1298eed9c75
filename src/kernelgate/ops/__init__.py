"""The bundled kernels as functions of CUDA tensors, and the batch-invariant mode.

Each kernel is compiled, or loaded from the cache, on its first call. An `import` inside the
function does that, because `torch.compile` can execute an import while it traces.

The examples assume `import torch` and `from kernelgate import ops`.
"""

from kernelgate.ops._attention import attention
from kernelgate.ops._invariant import (
    grouped_matmul,
    layer_norm,
    log_softmax,
    matmul,
    mean,
    rms_norm,
    softmax,
    sum,
)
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
    "attention",
    "dirichlet_multinomial",
    "disable_batch_invariant_mode",
    "enable_batch_invariant_mode",
    "grouped_matmul",
    "importance_sampling",
    "is_batch_invariant_mode_enabled",
    "layer_norm",
    "log_softmax",
    "matmul",
    "mean",
    "mixture_reparam",
    "rms_norm",
    "set_batch_invariant_mode",
    "softmax",
    "sum",
]
