"""Runs a user's Python file as a module, and finds its line in a traceback."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from kernelgate.credentials import redact
from kernelgate.errors import InputError, MachineError
from kernelgate.machine import is_out_of_memory
from kernelgate.precision import full_float32

_CUDA_ADVICE = re.compile(r"\n(?:Search for `cudaError|CUDA kernel errors might)")
_GPU_PACKAGES = {"triton", "cupy", "numba", "cutlass", "tilelang", "flash_attn", "cuda"}
_NO_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|0 active drivers"
    r"|cannot be accessed from Triton|must be a CUDA tensor|is_cuda\(\) to be true"
    r"|from the 'CPU' backend(?s:.*)\nCUDA: registered"
    r"|lib(?:cu(?:da|blas|dnn|fft|rand|solver|sparse)|nv|nccl|c10_cuda|torch_cuda)"
    r"[\w-]*\.so[.\d]*: cannot open"
)
_NOT_THE_USERS = {"kernelgate", "torch", *sys.stdlib_module_names}
_folders: list[Path] = []  # those put on sys.path, the latest first


def import_file(path: Path, names: Mapping[str, object] | None = None) -> ModuleType:
    """Always from the source: bytecode that is checked by the second can outlive an edit."""
    path = path.resolve()
    module = ModuleType(f"kernelgate_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    vars(module).update(names or {}, __file__=str(path))
    sys.modules[module.__name__] = module
    _prefer_siblings(path.parent)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _prefer_siblings(folder: Path) -> None:
    """A file gets the `helper.py` beside it and not another file's, but shadows no package."""
    if str(folder) in sys.path and folder not in _folders:
        return
    _folders[:] = [folder, *(other for other in _folders if other != folder)]
    ours = [str(one) for one in _folders]
    sys.path[:] = [entry for entry in sys.path if entry not in ours] + ours
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], str(getattr(module, "__dict__", {}).get("__file__"))
        elsewhere = any(file.startswith((f"{o}/{top}.py", f"{o}/{top}/")) for o in ours[1:])
        if elsewhere and ((folder / f"{top}.py").is_file() or (folder / top).is_dir()):
            del sys.modules[name]


def line_in(error: BaseException, path: Path) -> int | None:
    """The innermost line of `path` that the error passed through."""
    frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno))
    return next((line for name, line in reversed(frames) if name == str(path.resolve())), None)


def place_of(error: BaseException, path: Path | None) -> tuple[Path, int] | None:
    """In `path`, or without one, the innermost line of the first package that the error met."""
    if path:
        return (path, line) if (line := line_in(error, path)) else None
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return Path(error.filename), error.lineno
    places: dict[str, tuple[Path, int]] = {}
    for frame, number in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _NOT_THE_USERS:
            places[package] = Path(frame.f_code.co_filename), number
    return next(iter(places.values()), None)


def lacks_gpu_package(error: BaseException) -> bool:
    return isinstance(error, ModuleNotFoundError) and error.name in _GPU_PACKAGES


def lacks_gpu(error: BaseException) -> bool:
    """Whether code that is meant for a GPU would raise this without one."""
    return lacks_gpu_package(error) or bool(_NO_GPU.search(str(error)))


def describe(error: BaseException) -> str:
    said = _CUDA_ADVICE.split(redact(str(error)))[0].strip()[:2000]
    text = f"{type(error).__name__}: {said}" if said else type(error).__name__
    return text.encode(errors="backslashreplace").decode()  # JSON cannot hold a lone surrogate


@contextmanager
def as_input_error(where: str, source: Path | None) -> Iterator[None]:
    """What the spec's own code raises is a bad spec, unless the machine ran out of memory."""
    try:
        with full_float32():
            yield
    except (InputError, MachineError):
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise MachineError(f"{where} out of memory. {describe(error)}") from error
        place = place_of(error, source if source and source.suffix == ".py" else None)
        inside = f" ({place[0]}:{place[1]})" if place else ""
        raise InputError(f"{where} {describe(error)}{inside}") from error
