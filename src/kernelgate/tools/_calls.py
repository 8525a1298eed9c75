"""The five tools. Each checks its arguments here, and does its work in another process."""

import json
import os
from collections.abc import Callable
from typing import Any

from kernelgate.errors import InputError
from kernelgate.record import verdict_of
from kernelgate.session.options import parse_options
from kernelgate.session.source import Source
from kernelgate.session.warm import shared
from kernelgate.tools import _replies as replies
from kernelgate.tools._findings import CANDIDATE_FILE


def get_gpu_specs() -> dict[str, Any]:
    """Describe the GPU. Without one, `gpu` is None and a finding says why."""
    return _run_tool(replies.GpuReply, replies.gpu_reply, "describe_gpu", "")


def static_check(kernel_code: str, *, require_kernel: bool = True) -> dict[str, Any]:
    """Check a candidate's source without running it. `require_kernel` rejects plain PyTorch."""
    return _run_tool(
        replies.Reply, replies.Reply.of, "lint", kernel_code, require_kernel=require_kernel
    )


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
    return _run_tool(
        *(replies.CompileReply, replies.compile_reply, "compile", kernel_code, problem),
        device=device,
        timeout=timeout,
        build_timeout=build_timeout,
    )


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
    return _run_tool(
        *(replies.CheckReply, replies.check_reply, "check", kernel_code, problem),
        device=device,
        timeout=timeout,
        build_timeout=build_timeout,
        dtype=dtype,
        seed=seed,
    )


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
    return _run_tool(
        *(replies.SubmitReply, replies.submit_reply, "evaluate", kernel_code, problem),
        device=device,
        timeout=timeout,
        build_timeout=build_timeout,
        dtype=dtype,
        seed=seed,
        require_kernel=require_kernel,
        profile=False,
    )


def _run_tool(
    kind: type[replies.Reply],
    reply_of: Callable[[Any], replies.Reply],
    task: str,
    kernel_code: object,
    problem: object = None,
    **given: Any,
) -> dict[str, Any]:
    """Runs one task of the library. Any error becomes a reply too."""
    try:
        if not isinstance(kernel_code, str):
            wanted = "the text of a Python file that defines ModelNew"
            raise InputError(f"kernel_code must be {wanted}, not {kernel_code!r:.60}")
        if not isinstance(problem, str | os.PathLike | None):
            raise InputError(f"problem must be a path or a spec's name, not {problem!r:.60}")
        path = None if problem is None else os.fsdecode(os.fsencode(problem))
        source, options = Source(kernel_code, CANDIDATE_FILE), parse_options(given, given)
        reply = reply_of(shared.run(task, path, source, options))
    except Exception as error:
        reply = kind.of(verdict_of(error))
    # By way of the text, in which an infinite error is null.
    return dict(json.loads(reply.model_dump_json()))
