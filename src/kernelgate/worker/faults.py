"""Decides whose fault an exception in a candidate's code is, and what verdict it earns."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelgate.build.diagnostics import CompileError
from kernelgate.build.inline import InlineCompileError
from kernelgate.environment import Device
from kernelgate.errors import MachineError, NeedsGpuError
from kernelgate.machine import is_out_of_memory
from kernelgate.record import Finding, Status, VerdictError, needs_gpu
from kernelgate.spec.pyfile import describe, line_in
from kernelgate.spec.tensors import LazyTensorError, NotATensorError

_GPU_PACKAGES = {"triton", "cupy", "numba", "cutlass", "tilelang", "flash_attn", "cuda"}
_NO_GPU_WORDS = (
    "not compiled with CUDA",
    "no NVIDIA driver",
    "No CUDA GPUs",
    "0 active drivers",
    "cannot be accessed from Triton",
)
_BAD_ADDRESS_WORDS = ("an illegal memory access", "misaligned address")
_ERRORS_SHOWN = 10


@contextmanager
def judging(source: Path, device: Device, importing: bool = False) -> Iterator[None]:
    try:
        yield
    except NeedsGpuError as error:
        raise needs_gpu(f"the candidate needs a GPU: {error}") from error
    except (MachineError, VerdictError):
        raise
    except CompileError as error:
        raise _compile_error(error, source) from error
    except BaseException as error:
        raise _verdict(error, source, device, importing) from error


def _compile_error(error: CompileError, source: Path) -> VerdictError:
    found = error.placed_in(source) if isinstance(error, InlineCompileError) else error.diagnostics
    findings = [
        Finding(code="compile_error", message=one.message, file=one.file, line=one.line)
        for one in found[:_ERRORS_SHOWN]
    ]
    return VerdictError(Status.COMPILE_ERROR, *findings)


def _verdict(error: BaseException, source: Path, device: Device, importing: bool) -> Exception:
    lacking = isinstance(error, ModuleNotFoundError) and error.name in _GPU_PACKAGES
    if device == "cpu" and (lacking or any(words in str(error) for words in _NO_GPU_WORDS)):
        return needs_gpu(f"the candidate needs a GPU: {describe(error)}")
    if lacking:
        return MachineError(f"the candidate needs a package: {describe(error)}. Install it.")
    if importing:
        status, code = Status.COMPILE_ERROR, "import_error"
    elif isinstance(error, NotATensorError):
        status, code = Status.INCORRECT, "wrong_type"
    elif isinstance(error, LazyTensorError):
        status, code = Status.REJECTED, "lazy_tensor"
    elif any(words in str(error) for words in _BAD_ADDRESS_WORDS):
        status, code = Status.CRASHED, "illegal_address"
    else:
        status, code = Status.CRASHED, "out_of_memory" if is_out_of_memory(error) else "exception"
    place = {"file": str(source), "line": line_in(error, source)}
    return VerdictError(
        status, Finding(code=code, message=describe(error)).model_copy(update=place)
    )
