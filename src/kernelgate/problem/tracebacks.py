"""Describes an exception by its message, and by the lines of the user's code that it passed."""

import gc
import inspect
import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from traceback import FrameSummary
from types import TracebackType

import torch

import kernelgate
from kernelgate.credentials import redact
from kernelgate.torch_errors import without_advice

_LIBRARIES = (Path(kernelgate.__file__).parent, Path(torch.__file__).parent)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_TRITON = re.compile(r"/triton/(?:runtime|compiler|language|backends)/")
_FAULT_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (.+)$', re.MULTILINE)
_MOST_FRAMES = 24


def describe(error: BaseException) -> str:
    """The error's type and message, without secrets."""
    said = without_advice(redact(str(_innermost_triton_error(error)))).strip()[:2000]
    return _valid(f"{type(error).__name__}: {said}" if said else type(error).__name__)


def is_users(file: str) -> bool:
    """False for the files of kernelgate, PyTorch, Triton and Python itself."""
    path = Path(file)
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    standard = file.startswith("<frozen") or (
        path.is_relative_to(_STANDARD_LIBRARY) and not installed
    )
    library = any(map(path.is_relative_to, _LIBRARIES)) and "bundled" not in path.parts
    return not (standard or library or _TRITON.search(file))


def user_frames(error: BaseException) -> list[FrameSummary]:
    """From the outermost call inwards. They end in the kernel if Triton could not compile it."""
    frames = [*traceback.extract_tb(error.__traceback__), *_triton_frames(error)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        frames.append(FrameSummary(error.filename, error.lineno, "<module>"))
    return [frame for frame in frames if is_users(frame.filename)]


def place_of(error: BaseException, path: Path | None) -> tuple[Path, int] | None:
    """The innermost line in `path` that the error passed, or without `path`, in any user's file."""
    for frame in reversed(user_frames(error)):
        if frame.lineno and (path is None or frame.filename == str(path.resolve())):
            return path or Path(frame.filename), frame.lineno
    return None


def user_traceback(error: BaseException) -> str | None:
    """The user's frames as Python prints them, and those of the errors that caused this one."""
    parts = [format_frames(user_frames(error))]
    for cause in list(_causes(error))[1:4]:
        if not _is_tritons(cause) and (frames := format_frames(user_frames(cause))):
            parts.append(f"Caused by {describe(cause).splitlines()[0]}\n{frames}")
    return "\n".join(filter(None, parts)) or None


def debugger_traceback(error: BaseException) -> TracebackType | None:
    """The traceback without the frames of libraries, so that pdb starts in the user's code."""
    kept = None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame.f_code.co_filename):
            kept = TracebackType(kept, frame, frame.f_lasti, line)
    return kept or error.__traceback__


def split_crash(output: str) -> tuple[str, list[FrameSummary]]:
    """Splits a dead process's output into what it printed, and the stack from `faulthandler`."""
    printed, _, report = output.partition("Fatal Python error: ")
    found = _FAULT_FRAME.findall(report)
    frames = [FrameSummary(file, int(line), name) for file, line, name in found if is_users(file)]
    return printed if found else output, frames[::-1]


def format_frames(frames: Iterable[FrameSummary]) -> str:
    lines = []
    for frame in list(frames)[-_MOST_FRAMES:]:
        linecache.checkcache(frame.filename)
        code = linecache.getline(frame.filename, frame.lineno or 0).strip()[:200]
        lines.append(f'File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines += [f"  {code}"] if code else []
    return _valid("\n".join(lines))


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # JSON cannot hold a lone surrogate


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _is_tritons(error: BaseException) -> bool:
    return type(error).__module__ == "triton.compiler.errors" and hasattr(error, "node")


def _innermost_triton_error(error: BaseException) -> object:
    """Triton wraps an error once for each function being compiled. The last has the cause."""
    if not _is_tritons(error):
        return error
    last = list(_causes(error))[-1]
    return getattr(last, "error_message", None) or last


def _triton_frames(error: BaseException) -> Iterator[FrameSummary]:
    """A Triton kernel is compiled and never called, so Python has no frame for it.

    Triton's error has only the kernel's text, and a line within it. The `JITFunction` that holds
    that same string has the Python function, and so the file.
    """
    for one in filter(_is_tritons, _causes(error)):
        text, line = vars(one).get("src"), getattr(vars(one)["node"], "lineno", 1)
        for holder in gc.get_referrers(text) if text else ():
            fields = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            if inspect.isfunction(function := fields.get("fn")):
                lines, first = inspect.getsourcelines(function)
                decorators = [row.lstrip().startswith("def ") for row in lines].index(True)
                file = function.__code__.co_filename
                yield FrameSummary(file, first + decorators + line - 1, function.__name__)
                break
