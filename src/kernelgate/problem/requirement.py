"""Reads `requires`, which names the GPUs that a case can run on."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

_ANY_GPU = "cuda"
_ARCHITECTURE = re.compile(r"sm_?([1-9]\d?)(\d)(a?)", re.ASCII)


def _requirements(value: Any) -> tuple[str, ...]:
    names = [str(one).lower() for one in (value if isinstance(value, list | tuple) else [value])]
    for name in names:
        if name not in (_ANY_GPU, "gpu") and not _ARCHITECTURE.fullmatch(name):
            raise ValueError(
                f"`{name[:60]}` is no GPU; write cuda for any, sm90 for compute capability 9.0 or "
                "newer, or sm90a for 9.0 alone"
            )
    return tuple(_ANY_GPU if name == "gpu" else name.replace("_", "") for name in names)


_ONE = {"type": "string", "pattern": f"^({_ANY_GPU}|gpu|{_ARCHITECTURE.pattern})$"}
Requirements = Annotated[
    tuple[str, ...],
    BeforeValidator(_requirements),
    WithJsonSchema({"anyOf": [_ONE, {"type": "array", "items": _ONE}]}),
]


def is_met(requirements: Sequence[str], capability: tuple[int, int] | None) -> bool:
    """Whether any one of them holds. `capability` is None without a GPU."""
    return not requirements or any(capability and _holds(one, capability) for one in requirements)


def admits_all(new: Sequence[str], old: Sequence[str]) -> bool:
    """Whether each machine that meets `old` also meets `new`."""
    if new == old:
        return True
    machines = [None, *((major, minor) for major in range(1, 100) for minor in range(10))]
    return all(is_met(new, one) for one in machines if is_met(old, one))


def _holds(requirement: str, capability: tuple[int, int]) -> bool:
    if not (found := _ARCHITECTURE.fullmatch(requirement)):
        return True
    wanted = int(found[1]), int(found[2])
    return capability == wanted if found[3] else capability >= wanted
