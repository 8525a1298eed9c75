"""The options that hold for a whole run."""

import secrets
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime

from kernelgate.errors import InputError
from kernelgate.machine import Device, choose_device
from kernelgate.worker.process import Limits


@dataclass(frozen=True)
class Settings:
    device: Device
    limits: Limits
    seed: int
    started: datetime

    def command(self, *words: str) -> str:
        """A command line that has these settings."""
        options = ["--seed", str(self.seed), "--device", self.device]
        if self.limits.call_s != Limits.call_s:
            options += ["--timeout", f"{self.limits.call_s:g}"]
        if self.limits.build_s != Limits.build_s:
            options += ["--build-timeout", f"{self.limits.build_s:g}"]
        return shlex.join(["kernelgate", *words, *options])


def make_settings(
    device: str, seed: int | None, timeout_s: float | None, build_timeout_s: float | None
) -> Settings:
    if not all(limit is None or limit > 0 for limit in (timeout_s, build_timeout_s)):
        raise InputError("a timeout must be a positive number of seconds")
    return Settings(
        device=choose_device(device),
        limits=Limits(timeout_s or Limits.call_s, build_timeout_s or Limits.build_s),
        seed=secrets.randbelow(2**31) if seed is None else seed,
        started=datetime.now(UTC),
    )
