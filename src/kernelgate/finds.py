"""Defines a find, which is a draw on which a kernel has failed."""

import hashlib
from typing import Annotated

from pydantic import Field

from kernelgate.environment import Device
from kernelgate.value import Value

SUFFIX = ".find"

RESTORE = "kernelgate history pull && kernelgate history restore"  # saves the open finds


class Find(Value):
    """One draw of a case, in terms that stay valid when the spec or kernelgate changes.

    `probes` has the description of each probe by its name. `checksum` is that of the values that
    were drawn on `device`, and shows whether a replay still gets those.
    """

    case: str
    probes: dict[str, str]
    seed: Annotated[int, Field(strict=True, ge=0, lt=1 << 63)]
    sizes: dict[str, Annotated[int, Field(strict=True, ge=0, lt=10**15)]]
    device: Device | None = None
    checksum: str | None = None

    @property
    def id(self) -> str:
        """Identifies the find, even after its case or its sizes have been renamed."""
        parts = self.seed, sorted(self.probes), sorted(self.sizes.values())
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]

    def is_same_draw(self, other: "Find") -> bool:
        """A size may have another name. One that has kept its name must have kept its value."""
        sizes = all(other.sizes.get(name, size) == size for name, size in self.sizes.items())
        return sizes and (self.id, self.probes) == (other.id, other.probes)

    @property
    def file_name(self) -> str:
        return self.id + SUFFIX

    def __str__(self) -> str:
        sizes = (f"{name}={size}" for name, size in self.sizes.items())
        return ", ".join([f"case {self.case}", *self.probes, *sizes])
