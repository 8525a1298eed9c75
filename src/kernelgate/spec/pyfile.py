"""Runs a user's Python file as a module, and finds its line in a traceback."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from kernelgate.errors import InputError, MachineError
from kernelgate.machine import is_out_of_memory

_CUDA_ADVICE = re.compile(r"\n(?:Search for `cudaError|CUDA kernel errors might)")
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


def describe(error: BaseException) -> str:
    said = _CUDA_ADVICE.split(str(error))[0].strip()[:2000]
    text = f"{type(error).__name__}: {said}" if said else type(error).__name__
    return text.encode(errors="backslashreplace").decode()  # JSON cannot hold a lone surrogate


@contextmanager
def blaming(where: str, source: Path) -> Iterator[None]:
    """What the spec's own code raises is a bad spec, unless the machine ran out of memory."""
    try:
        yield
    except (InputError, MachineError):
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise MachineError(f"{where} out of memory. {describe(error)}") from error
        line = line_in(error, source)
        inside = f" ({source}:{line})" if line else ""
        raise InputError(f"{where} {describe(error)}{inside}") from error
