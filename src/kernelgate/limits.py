"""The time limits on a candidate's code."""

from dataclasses import dataclass

from kernelgate.errors import InputError


@dataclass(frozen=True)
class Limits:
    """`call_s` limits each request to a worker. Time in a compiler counts against `build_s`."""

    call_s: float = 300
    build_s: float = 900


def make_limits(timeout_s: float | None, build_timeout_s: float | None) -> Limits:
    if not all(limit is None or limit > 0 for limit in (timeout_s, build_timeout_s)):
        raise InputError("a timeout must be a positive number of seconds")
    return Limits(timeout_s or Limits.call_s, build_timeout_s or Limits.build_s)
