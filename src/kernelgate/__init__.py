"""CI for GPU kernels.

The public Python interface is `load_kernels`, `kernelgate.ops` and `kernelgate.tools`. Every other
module is internal.
"""

from os import PathLike
from typing import Any

__all__ = ["__version__", "load_kernels"]

__version__ = "0.1.0"


def load_kernels(beside: str | PathLike[str]) -> Any:
    """Build the `.cu` and `.cpp` files beside a file, and return the operators that they register.

    Call it as `load_kernels(__file__)`. The result is a namespace of `torch.ops`.
    """
    # Imported here because pytest loads this package, for its plugin, in every run.
    from kernelgate.build.stable import load_folder

    return load_folder(beside)
