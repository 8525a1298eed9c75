"""Reads and parses a Python file, with limits on its size and nesting depth."""

import ast
import stat
import warnings
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from kernelgate.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 400
MAX_NODES = 100_000
_PARSER_LIMITS = ("too many nested", "too many levels of indentation", "too many statically nested")


@dataclass(frozen=True)
class Source:
    lines: list[str]
    module: ast.Module


def read_source(path: Path) -> Source:
    """Parses the file. Raises SyntaxError if importing it would, and InputError past a limit."""
    data = _read(path)
    too_deep = InputError.at(path, None, "nested too deeply to check. Split it into shorter parts")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise SyntaxError("source code cannot contain null bytes", (str(path), line, 0, ""))
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(data, path)
            widths = _widths(module)
            if len(widths) > MAX_DEPTH:
                raise too_deep
            if sum(widths) > MAX_NODES:
                cause = f"more than {MAX_NODES:,} syntax nodes. Move code to modules beside it"
                raise InputError.at(path, None, cause)
            # Compile too: the parser misses some errors, such as a `return` outside a function.
            compile(data, path, "exec", dont_inherit=True)
    except (RecursionError, MemoryError):
        raise too_deep from None
    except SyntaxError as error:
        if error.msg.startswith(_PARSER_LIMITS):
            raise too_deep from None
        raise
    return Source(_decode(data).split("\n"), module)


def _read(path: Path) -> bytes:
    try:
        # Opening a pipe would block.
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError.at(path, None, "not a regular file. Name the candidate's Python file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError.at(path, None, f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        cause = f"larger than {MAX_BYTES >> 20} MiB. Move sources and data to files beside it"
        raise InputError.at(path, None, cause)
    return data


def _decode(data: bytes) -> str:
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeError):
        # The compiler accepts stray bytes in a comment.
        return decode_source(data.decode(errors="replace").encode())


def _widths(module: ast.Module) -> list[int]:
    """Returns the number of nodes at each depth of the tree."""
    level: list[ast.AST] = [module]
    widths = []
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        widths.append(len(level))
    return widths
