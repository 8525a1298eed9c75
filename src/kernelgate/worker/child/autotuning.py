"""Makes Triton's autotuner take its first configuration, where tuning cannot or need not run."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any


def is_tuning_off() -> bool:
    return os.environ.get("KERNELGATE_AUTOTUNE") == "0"


def limit_autotuning() -> None:
    """Turns tuning off under `KERNELGATE_AUTOTUNE=0`, and in Triton's interpreter.

    The autotuner times its configurations on a GPU, so it fails without one even there.
    """
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if (interpreted or is_tuning_off()) and find_spec("triton"):
        _take_first_configuration()


@cache
def _take_first_configuration() -> None:
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs

    def first(self: Any, arguments: dict[str, Any]) -> Any:
        return prune(self, arguments)[:1]

    # Triton's disk cache of timings is keyed on the pruned list, so a tuned run never reads these.
    Autotuner.prune_configs = first
    Autotuner._bench = lambda *args, **kwargs: [0.0]  # Triton 3.6 times even a single one
