"""The options that hold for a whole run."""

import secrets
import shlex
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from kernelgate.environment import Device
from kernelgate.errors import InputError
from kernelgate.machine import choose_device
from kernelgate.problem.fields import dtype_name, torch_dtype


@dataclass(frozen=True)
class Limits:
    """Time spent in a compiler counts against `build_s` alone, whenever it happens."""

    call_s: float = 300
    build_s: float = 900


@dataclass(frozen=True)
class Settings:
    device: Device
    limits: Limits
    seed: int
    started: datetime
    dtype: str | None = None
    sanitize: bool = False
    profile: bool = False
    auto_device: bool = False  # the user did not choose the device

    def command(self, *words: str) -> str:
        """A command line that has these settings."""
        options = ["--seed", str(self.seed), "--device", self.device]
        options += ["--dtype", self.dtype] if self.dtype else []
        if self.limits.call_s != Limits.call_s:
            options += ["--timeout", f"{self.limits.call_s:g}"]
        if self.limits.build_s != Limits.build_s:
            options += ["--build-timeout", f"{self.limits.build_s:g}"]
        return shlex.join(["kernelgate", *words, *options])


def make_settings(
    device: str,
    seed: int | None,
    timeout_s: float | None,
    build_timeout_s: float | None,
    dtype: str | None = None,
    sanitize: bool = False,
    profile: bool = False,
) -> Settings:
    limits = make_limits(timeout_s, build_timeout_s)
    return Settings(
        device=choose_device(device),
        limits=limits,
        seed=secrets.randbelow(2**31) if seed is None else seed,
        started=datetime.now(UTC),
        dtype=None if dtype is None else precision(dtype, "--dtype"),
        sanitize=sanitize,
        profile=profile,
        auto_device=device == "auto",
    )


def make_limits(timeout_s: float | None, build_timeout_s: float | None) -> Limits:
    if not all(limit is None or limit > 0 for limit in (timeout_s, build_timeout_s)):
        raise InputError("a timeout must be a positive number of seconds")
    return Limits(timeout_s or Limits.call_s, build_timeout_s or Limits.build_s)


def precision(spelt: str, what: str) -> str:
    with suppress(ValueError):
        if torch_dtype(name := dtype_name(spelt)).is_floating_point:
            return name
    raise InputError(f"{what} must be float64, float32, float16 or bfloat16, not {spelt!r:.60}")
