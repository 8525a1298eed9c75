"""CI for GPU kernels: is a kernel right, is it fast, and did it get slower?

The public Python interface is the names here, `kernelgate.testing`, `kernelgate.ops` and
`kernelgate.tools`. Every other module is internal.
"""

from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelgate.correctness.language_model.check import InvarianceReport, check_invariance
    from kernelgate.errors import InputError, MachineError
    from kernelgate.record import Finding, Record, Status
    from kernelgate.session.api import Session, benchmark, check, evaluate, fuzz
    from kernelgate.session.source import Source

__all__ = [
    "Finding",
    "InputError",
    "InvarianceReport",
    "MachineError",
    "Record",
    "Session",
    "Source",
    "Status",
    "__version__",
    "benchmark",
    "check",
    "check_invariance",
    "evaluate",
    "fuzz",
    "load_kernels",
]

__version__ = "0.1.0"

# pytest imports this package in every run, for its plugin, so each name is imported on first use.
_MODULES = {
    **dict.fromkeys(["InputError", "MachineError"], "errors"),
    **dict.fromkeys(["Finding", "Record", "Status"], "record"),
    **dict.fromkeys(["Session", "benchmark", "check", "evaluate", "fuzz"], "session.api"),
    **dict.fromkeys(["InvarianceReport", "check_invariance"], "correctness.language_model.check"),
    "Source": "session.source",
}


def load_kernels(beside: str | PathLike[str]) -> Any:
    """Build the `.cu` and `.cpp` files in a file's folder, and load the operators they register.

    Args:
        beside: Any file in that folder, usually `__file__`.

    Returns:
        The namespace of `torch.ops` that has the operators.

    Raises:
        MachineError: A compiler is missing.
        RuntimeError: The sources do not compile or do not load.

    Example:
        >>> kernels = load_kernels(__file__)
        >>> kernels.forward(x)
    """
    from kernelgate.build.stable import load_folder

    return load_folder(beside)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kernelgate' has no attribute {name!r}")
    return getattr(import_module(f"kernelgate.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
