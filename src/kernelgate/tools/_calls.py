"""The five tools. Each checks its arguments here, and does its work in another process."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from kernelgate.errors import InputError
from kernelgate.record import verdict_of
from kernelgate.session.options import CONFINING, parse_options
from kernelgate.session.source import Source
from kernelgate.session.warm import shared
from kernelgate.tools import _replies as replies
from kernelgate.tools._findings import CANDIDATE_FILE, SOLUTION_FILE


def get_gpu_specs() -> dict[str, Any]:
    """Describe the GPU.

    Returns:
        A reply whose `gpu` has the fields of `kernelgate gpu`, such as the name and the memory.
        Without a GPU, `gpu` is None and a finding says why. The function never raises.

    Example:
        >>> tools.get_gpu_specs()["gpu"]["name"]
        'NVIDIA H100 80GB HBM3'
    """
    return _run_tool(replies.GpuReply, replies.gpu_reply, "describe_gpu", "")


def static_check(
    kernel_code: str, problem: str | os.PathLike[str] | None = None, *, require_kernel: bool = True
) -> dict[str, Any]:
    """Lint a candidate's source, without running it.

    Args:
        kernel_code: As for `run_correctness`.
        problem: Needed only for a problem of SOL-ExecBench, flashinfer-bench or GPU MODE.
        require_kernel: Whether to reject a candidate that uses only plain PyTorch.

    Returns:
        A reply with `status`, `findings` and `findings_omitted`. The function never raises: bad
        arguments give the status `not_run`.

    Example:
        >>> tools.static_check("class ModelNew(")["status"]
        'compile_error'
    """
    return _run_tool(
        replies.Reply, replies.Reply.of, "lint", kernel_code, problem, require_kernel=require_kernel
    )


def compile_kernel(
    kernel_code: str,
    problem: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    timeout: float | None = None,
    build_timeout: float | None = None,
    **confining: Any,
) -> dict[str, Any]:
    """Import a candidate, which compiles it, and list its kernels' resources. Needs no GPU.

    Args:
        kernel_code: As for `run_correctness`.
        problem: As for `run_correctness`. With a KernelBench problem file, the candidate may use
            that file's globals.
        device: `auto`, `cuda` or `cpu`. `auto` uses the GPU if there is one.
        timeout: The limit in seconds on each step of the candidate's code. The default is 300.
        build_timeout: The limit in seconds on compiling. The default is 900.
        **confining: The candidate is confined, unless `confine=False`. `allow_read`, `allow_write`,
            `max_memory`, `max_processes` and `max_file_size` are as for `kernelgate eval`.

    Returns:
        A reply as from `static_check`, and also `kernels` and `kernels_omitted`. Each of up to 12
        kernels has `name`, `registers`, `shared_bytes` and `spill_bytes`. Compiler errors are
        findings. The function never raises.

    Example:
        >>> reply = tools.compile_kernel(kernel_code)
        >>> [kernel["spill_bytes"] for kernel in reply["kernels"]]
        [0]
    """
    return _run_tool(
        *(replies.CompileReply, replies.compile_reply, "compile", kernel_code, problem),
        _confined(confining),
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
    **confining: Any,
) -> dict[str, Any]:
    """Compile a candidate, and check it against a problem's reference. Nothing is timed.

    Args:
        kernel_code: The text of a Python file that defines `ModelNew`. For a GPU MODE task, it
            defines `custom_kernel`. For a definition, it defines `run`, or is a solution's JSON.
        problem: A KernelBench problem file, a YAML spec, a spec's name, a definition of
            SOL-ExecBench or flashinfer-bench, or a GPU MODE task.
        device: As for `compile_kernel`.
        dtype: The precision of the model and its inputs, such as `bfloat16`. The default is the
            problem's own.
        seed: The seed of the trials. The default is `KERNELGATE_SEED`, or a new one in each call.
        timeout: As for `compile_kernel`.
        build_timeout: As for `compile_kernel`.
        **confining: As for `compile_kernel`.

    Returns:
        A reply as from `static_check`, and also `device`, `seed`, `max_abs_error` and
        `max_rel_error`. What was not measured is None. The function never raises.

    Example:
        >>> reply = tools.run_correctness(kernel_code, "problem.py", seed=1)
        >>> reply["status"], reply["findings"][0]["code"]
        ('incorrect', 'wrong_value')
    """
    return _run_tool(
        *(replies.CheckReply, replies.check_reply, "check", kernel_code, problem),
        _confined(confining),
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
    **confining: Any,
) -> dict[str, Any]:
    """Lint, compile and check a candidate, and time it against the reference under the GPU lock.

    Args:
        kernel_code: As for `run_correctness`.
        problem: As for `run_correctness`.
        device: As for `compile_kernel`.
        dtype: As for `run_correctness`.
        seed: As for `run_correctness`.
        timeout: As for `compile_kernel`.
        build_timeout: As for `compile_kernel`.
        require_kernel: Whether to reject a candidate whose output is not from its own kernel.
        **confining: As for `compile_kernel`.

    Returns:
        A reply as from `run_correctness`, and also `timings`, `speedup`, `kernelbench` and
        `format_verdict`. Only a candidate that passed has times, and a `speedup` above 1 is faster
        than the reference. The last two are the verdict of KernelBench or of another benchmark, and
        are None for other kinds of problem. The function never raises.

    Example:
        >>> reply = tools.submit_kernel(kernel_code, "problem.py", require_kernel=True)
        >>> reply["status"], reply["speedup"]
        ('passed', 1.42)
    """
    return _run_tool(
        *(replies.SubmitReply, replies.submit_reply, "evaluate", kernel_code, problem),
        _confined(confining),
        device=device,
        timeout=timeout,
        build_timeout=build_timeout,
        dtype=dtype,
        seed=seed,
        require_kernel=require_kernel,
        profile=False,
    )


def _confined(options: Mapping[str, Any]) -> dict[str, Any]:
    return {"confine": True} | {name: one for name, one in options.items() if one is not None}


def _run_tool(
    kind: type[replies.Reply],
    reply_of: Callable[[Any], replies.Reply],
    task: str,
    kernel_code: object,
    problem: object = None,
    confining: Mapping[str, Any] | None = None,
    **given: Any,
) -> dict[str, Any]:
    """Runs one task of the library, and returns its reply. An error also becomes a reply."""
    try:
        if not isinstance(kernel_code, str):
            wanted = "the text of a Python file that defines ModelNew"
            raise InputError(f"kernel_code must be {wanted}, not {kernel_code!r:.60}")
        if not isinstance(problem, str | os.PathLike | None):
            raise InputError(f"problem must be a path or a spec's name, not {problem!r:.60}")
        path = None if problem is None else os.fsdecode(os.fsencode(problem))
        is_solution = kernel_code.lstrip().startswith("{") and path and not path.endswith(".py")
        source = Source(kernel_code, SOLUTION_FILE if is_solution else CANDIDATE_FILE)
        options = parse_options({**given, **(confining or {})}, (*given, *CONFINING))
        reply = reply_of(shared.run(task, path, source, options))
    except Exception as error:
        reply = kind.of(verdict_of(error))
    # Going through JSON text turns an infinite error into None.
    return dict(json.loads(reply.model_dump_json()))
