"""Turns an exception in a candidate's code into a verdict, or into a fault of the machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelgate.build.diagnostics import CompileError
from kernelgate.build.inline import InlineCompileError
from kernelgate.environment import Device
from kernelgate.errors import MachineError, NeedsGpuError
from kernelgate.problem.arguments import ArgumentError
from kernelgate.problem.outputs import LazyTensorError, NotATensorError
from kernelgate.problem.tracebacks import describe, place_of, user_traceback
from kernelgate.record import Finding, Status, VerdictError, needs_gpu
from kernelgate.torch_errors import is_bad_address, is_out_of_memory, lacks_gpu, lacks_gpu_package

_ERRORS_SHOWN = 10


@contextmanager
def as_verdict(
    source: Path | None,
    device: Device,
    importing: bool = False,
    named_at: tuple[str | None, int | None] = (None, None),
) -> Iterator[None]:
    """Raises `VerdictError` or `MachineError` for any exception inside the block.

    `source` is the candidate's file, or None if it is in a package. `named_at` is the file and line
    to report when the traceback has no frame in the candidate's code.
    """
    try:
        yield
    except NeedsGpuError as error:
        raise needs_gpu(f"the candidate needs a GPU: {error}") from error
    except (MachineError, VerdictError, ArgumentError):
        raise
    except CompileError as error:
        raise _compile_error(error, source) from error
    except BaseException as error:
        file, line = place_of(error, source) or named_at
        raise _verdict(error, device, importing, str(file) if file else None, line) from error


def _compile_error(error: CompileError, source: Path | None) -> VerdictError:
    found = error.diagnostics
    if isinstance(error, InlineCompileError):
        source = source or (place_of(error, None) or [None])[0]
        found = error.placed_in(source) if source else found
    findings = [
        Finding(code="compile_error", message=one.message, file=one.file, line=one.line)
        for one in found[:_ERRORS_SHOWN]
    ]
    return VerdictError(Status.COMPILE_ERROR, *findings)


def _verdict(
    error: BaseException, device: Device, importing: bool, file: str | None, line: int | None
) -> Exception:
    if device == "cpu" and lacks_gpu(error):
        return needs_gpu(f"the candidate needs a GPU: {describe(error)}")
    if lacks_gpu_package(error):
        return MachineError(f"the candidate needs a package: {describe(error)}. Install it.")
    if importing:
        status, code = Status.COMPILE_ERROR, "import_error"
    elif isinstance(error, NotATensorError):
        status, code = Status.INCORRECT, "wrong_type"
    elif isinstance(error, LazyTensorError):
        status, code = Status.REJECTED, "lazy_tensor"
    elif is_bad_address(error):
        status, code = Status.CRASHED, "illegal_address"
    else:
        status, code = Status.CRASHED, "out_of_memory" if is_out_of_memory(error) else "exception"
    frames = user_traceback(error)
    finding = Finding(code=code, message=describe(error), file=file, line=line, traceback=frames)
    return VerdictError(status, finding)
