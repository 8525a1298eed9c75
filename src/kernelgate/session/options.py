"""The options of the library's calls. They have the command line's names and defaults."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from kernelgate.confinement import ADJUSTMENTS, Confinement
from kernelgate.errors import InputError, unknown
from kernelgate.limits import Limits, make_limits

SHARED = ("device", "seed", "dtype", "timeout", "build_timeout", "suite", "sanitize")
CONFINING = ("confine", *ADJUSTMENTS)
ACCEPTED = {
    "check": (*SHARED, *CONFINING, "cases", "trial", "sizes", "trial_sizes", "save", "debug"),
    "benchmark": (*SHARED, "cases", "profile"),
    "evaluate": (*SHARED, *CONFINING, "cases", "profile", "require_kernel"),
    "fuzz": ("device", "seed", "timeout", "build_timeout", "suite", "cases", "seconds"),
}

_Text = Annotated[str, BeforeValidator(str)]
_Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
_Paths = Annotated[
    tuple[Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value),
]
_Gib = Annotated[float, Field(strict=True, gt=0, lt=1 << 20)]


def _or_from_environment(seed: int | None) -> int | None:
    if seed is not None or not (text := os.environ.get("KERNELGATE_SEED")):
        return seed
    try:
        return int(text)
    except ValueError:
        raise InputError(f"KERNELGATE_SEED must be an integer, not {text!r:.60}") from None


_Seed = Annotated[Annotated[int, Field(strict=True)] | None, AfterValidator(_or_from_environment)]


class Options(BaseModel):
    """Holds plain values only, since it is sent to a process that lacks the caller's classes."""

    model_config = ConfigDict(frozen=True)

    device: Annotated[Literal["auto", "cuda", "cpu"], BeforeValidator(str)] = "auto"
    seed: _Seed = Field(None, validate_default=True)
    dtype: _Text | None = None
    timeout: Annotated[float, Field(strict=True)] | None = None
    build_timeout: Annotated[float, Field(strict=True)] | None = None
    suite: Annotated[Literal["pr", "nightly"], BeforeValidator(str)] = "pr"
    cases: _Names = ()
    trial: _Text | None = None
    trial_sizes: dict[str, Annotated[int, Field(ge=0, lt=10**15)]] = {}
    sanitize: bool = False
    profile: bool | None = None  # the default depends on the call
    require_kernel: bool = False
    save: Path | None = None
    debug: bool = False
    seconds: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] | None = None
    confine: bool | None = None  # the default depends on the call
    allow_read: _Paths = ()
    allow_write: _Paths = ()
    max_memory: _Gib | None = None
    max_processes: Annotated[int, Field(strict=True, gt=0)] | None = None
    max_file_size: _Gib | None = None

    @property
    def limits(self) -> Limits:
        return make_limits(self.timeout, self.build_timeout)

    def confinement(self, by_default: bool) -> Confinement | None:
        """Returns None for a call that trusts its candidate and was not asked to confine it."""
        given = {name: value for name in ADJUSTMENTS if (value := getattr(self, name))}
        if self.confine is None and not (by_default or given):
            return None
        return Confinement(self.confine is not False, **given)


def parse_options(given: Mapping[str, Any], accepted: Collection[str]) -> Options:
    """Raises `InputError` for a name that is not `accepted`, and for a bad value."""
    for name in given:
        if name not in accepted:
            raise InputError(unknown("option", name, accepted))
    named = {"trial_sizes" if name == "sizes" else name: value for name, value in given.items()}
    try:
        options = Options(**{name: value for name, value in named.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].replace("Input should", "must")
        raise InputError(f"{first['loc'][0]} {cause}, not {first['input']!r:.60}") from None
    for name in ("allow_read", "allow_write"):
        for path in filter(lambda path: not os.path.exists(path), getattr(options, name)):  # noqa: PTH110
            raise InputError(f"{name}: no such file or folder: {path}")
    return options
