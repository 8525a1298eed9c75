"""The five tools. Each checks its arguments here, and does its work in another process."""

import json
import os
from functools import partial
from typing import Any

from kernelgate.errors import InputError
from kernelgate.settings import make_limits, precision
from kernelgate.tools import _replies as replies
from kernelgate.tools import _work as work
from kernelgate.tools._caller import call_isolated


def get_gpu_specs() -> dict[str, Any]:
    """Describe the GPU. Without one, `gpu` is None and a finding says why."""
    return _answer(replies.GpuReply, work.describe, "")


def static_check(kernel_code: str, *, require_kernel: bool = True) -> dict[str, Any]:
    """Check a candidate's source without running it. `require_kernel` rejects plain PyTorch."""
    return _answer(replies.Reply, work.lint, kernel_code, require_kernel=require_kernel)


def compile_kernel(
    kernel_code: str,
    problem: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    timeout: float | None = None,
    build_timeout: float | None = None,
) -> dict[str, Any]:
    """Import a candidate, which compiles it, and list its kernels' registers and spills.

    That needs no GPU. With a problem file, the candidate may use that file's globals.
    """
    options = device, None, 0, timeout, build_timeout
    return _answer(replies.CompileReply, work.build, kernel_code, problem, *options)


def run_correctness(
    kernel_code: str,
    problem: str | os.PathLike[str],
    *,
    device: str = "auto",
    dtype: str | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    build_timeout: float | None = None,
) -> dict[str, Any]:
    """Compile a candidate and check it against a problem file or a spec."""
    options = device, dtype, seed, timeout, build_timeout
    return _answer(replies.CheckReply, work.check, kernel_code, problem, *options)


def submit_kernel(
    kernel_code: str,
    problem: str | os.PathLike[str],
    *,
    device: str = "auto",
    dtype: str | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    build_timeout: float | None = None,
    require_kernel: bool = False,
) -> dict[str, Any]:
    """Lint, compile and check a candidate, and time it against the reference."""
    options = device, dtype, seed, timeout, build_timeout, require_kernel
    return _answer(replies.SubmitReply, work.submit, kernel_code, problem, *options)


def _answer(
    kind: type[replies.Reply], step: work.Work, *arguments: Any, **options: Any
) -> dict[str, Any]:
    try:
        request = _request(*arguments, **options)
        reply = call_isolated(partial(work.answer, kind, step, request), request.limits).redacted()
    except Exception as error:
        reply = work.refusal(kind, error)
    # By way of the text, in which an infinite error is null.
    return dict(json.loads(reply.model_dump_json()))


def _request(
    kernel_code: object,
    problem: object = None,
    device: object = "auto",
    dtype: str | None = None,
    seed: object = None,
    timeout: float | None = None,
    build_timeout: float | None = None,
    require_kernel: object = False,
) -> work.Request:
    """Of plain values, since the other process cannot import the caller's classes."""
    if not isinstance(kernel_code, str):
        wanted = "the text of a Python file that defines ModelNew"
        raise InputError(f"kernel_code must be {wanted}, not {kernel_code!r:.60}")
    if not isinstance(problem, str | os.PathLike | None):
        raise InputError(f"problem must be a path or a spec's name, not {problem!r:.60}")
    if not (wanted := next((name for name in ("auto", "cuda", "cpu") if name == device), "")):
        raise InputError(f"device must be auto, cuda or cpu, not {device!r:.60}")
    if not isinstance(seed, int | None):
        raise InputError(f"seed must be an integer, not {seed!r:.60}")
    if not all(isinstance(limit, int | float | None) for limit in (timeout, build_timeout)):
        raise InputError("a timeout must be a positive number of seconds")
    return work.Request(
        source=kernel_code.encode(errors="backslashreplace"),
        problem=None if problem is None else os.fsdecode(os.fsencode(problem)),
        device=wanted,
        dtype=None if dtype is None else precision(dtype, "dtype"),
        seed=None if seed is None else int(seed),
        limits=make_limits(timeout, build_timeout),
        require_kernel=bool(require_kernel),
    )
