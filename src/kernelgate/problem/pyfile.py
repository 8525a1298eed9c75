"""Imports a user's Python file, and reports its exceptions as `InputError`."""

import hashlib
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from kernelgate.errors import InputError, MachineError
from kernelgate.precision import full_float32
from kernelgate.problem.tracebacks import describe, place_of, user_frames, user_traceback
from kernelgate.torch_errors import is_out_of_memory

_folders: list[Path] = []  # those put on sys.path, the latest first


def import_file(path: Path, names: Mapping[str, object] | None = None) -> ModuleType:
    """Runs the file as a new module, with `names` predefined as globals.

    Cached bytecode is not used: its timestamp is in whole seconds, so it can miss an edit.
    """
    path = path.resolve()
    module = ModuleType(_module_name(path))
    vars(module).update(names or {}, __file__=str(path))
    sys.modules[module.__name__] = module
    _prefer_siblings(path.parent)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def forget_folder(folder: Path) -> None:
    """Undoes the imports from a temporary folder, so that a long-lived process does not grow."""
    if folder in _folders:
        _folders.remove(folder)
        sys.path[:] = [entry for entry in sys.path if entry != str(folder)]
        for path in folder.iterdir():
            sys.modules.pop(_module_name(path), None)


def _module_name(path: Path) -> str:
    return f"kernelgate_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def _prefer_siblings(folder: Path) -> None:
    """Makes imports find the modules in `folder` before those beside other imported files.

    The folder goes after the usual entries of `sys.path`, so it shadows no installed package.
    """
    if str(folder) in sys.path and folder not in _folders:
        return
    _folders[:] = [folder, *(other for other in _folders if other != folder)]
    ours = [str(one) for one in _folders]
    sys.path[:] = [entry for entry in sys.path if entry not in ours] + ours
    others = tuple(ours[1:])
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], str(getattr(module, "__dict__", {}).get("__file__"))
        near = others if file.startswith(others) else ()  # a quick test rules out most modules
        elsewhere = any(file.startswith((f"{o}/{top}.py", f"{o}/{top}/")) for o in near)
        if elsewhere and ((folder / f"{top}.py").is_file() or (folder / top).is_dir()):
            del sys.modules[name]


@contextmanager
def as_input_error(where: str, source: Path | None) -> Iterator[None]:
    """Runs a spec's own code in full float32, and turns its exceptions into `InputError`.

    Running out of memory raises `MachineError` instead.
    """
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
        if len(user_frames(error)) > 1:
            inside += "\n" + textwrap.indent(user_traceback(error) or "", "  ")
        raise InputError(f"{where} {describe(error)}{inside}") from error
