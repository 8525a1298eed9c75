"""Maps the lines of an inline C++ source to the lines of the Python file that contains it."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from kernelgate.build.tokens import COMMENT_OR_LITERAL

# The Python syntax around the first and last lines of a string, or around a one-line literal.
_QUOTING = re.compile(
    r"""^.*?(?:\"{3}|'{3})(?=.*\w)|(?:\"{3}|'{3}).*$|^[rf]?["']|(?:\\n)?["'],?$"""
)
_ENDS_A_BRANCH = re.compile(r"\s*#\s*(?:else|elif|endif)")
_SHORTEST_MATCH = 12  # characters; shorter text could match by chance
_LONGEST_GAP = 40  # lines


def place_lines(source: str, script: str) -> dict[int, int]:
    """Maps line numbers of `source` to line numbers of `script`, where found. Both start at 1."""
    wanted = [line.strip() for line in source.split("\n")]
    lines = [line.strip() for line in script.split("\n")]
    bare = [_QUOTING.sub("", line).strip() for line in lines]

    def matching_lines(at: int, start: int) -> int:
        length, most = 1, min(len(wanted) - at, len(lines) - start)
        while length < most and wanted[at + length] in (
            lines[start + length],
            bare[start + length],
        ):
            length += 1
        return length

    places: dict[int, int] = {}
    at = last_at = last = 0
    while at < len(wanted):
        starts = [number for number, line in enumerate(lines) if wanted[at] and wanted[at] in line]
        start = max(starts, key=lambda n: (matching_lines(at, n), n >= last, -n), default=None)
        if (
            start is None
            or len("".join(wanted[at : at + matching_lines(at, start)])) < _SHORTEST_MATCH
        ):
            at += 1
            continue
        # A line with a format field or a backslash does not match. Place it between two that do.
        if places and at - last_at <= start - last <= _LONGEST_GAP:
            places |= {last_at + step: last + step for step in range(1, at - last_at + 1)}
        length = matching_lines(at, start)
        places |= {at + step: start + step for step in range(1, length + 1)}
        at = last_at = at + length
        last = start + length
    return places


def marked_name(script: Path) -> str:
    """Returns the file name for `#line`. It has no folder, so moving the file keeps the key."""
    return re.sub(r"[^\w .+-]", "_", script.name, flags=re.ASCII)


def mark_lines(source: str, own_name: str) -> str:
    """Adds `#line` directives that point to the calling file that contains most of `source`."""
    found = [(place_lines(source, text), script) for script, text in _callers()]
    places, script = max(found, key=lambda pair: len(pair[0]), default=({}, Path()))
    if not places or re.search(r"^\s*#\s*line\b", source, re.MULTILINE):
        return source
    continued = _continued_lines(source)
    marked: list[str] = []
    counted: tuple[int, str] | None = (1, own_name)
    for number, line in enumerate(source.split("\n"), 1):
        place = (places[number], marked_name(script)) if number in places else (number, own_name)
        if place != counted and number not in continued:
            marked.append(f'#line {place[0]} "{place[1]}"')
            counted = place
        marked.append(line)
        # A directive in a branch that is not taken has no effect.
        counted = (
            (counted[0] + 1, counted[1]) if counted and not _ENDS_A_BRANCH.match(line) else None
        )
    return "\n".join(marked)


def _continued_lines(source: str) -> set[int]:
    """Returns the lines that start inside a macro, comment or literal, where `#line` cannot go."""
    continued: set[int] = set()
    for match in re.finditer(rf"\\[ \t\r]*\n|{COMMENT_OR_LITERAL}", source):
        if breaks := match[0].count("\n"):
            second = source.count("\n", 0, match.start()) + 2
            continued.update(range(second, second + breaks))
    return continued


def _callers() -> Iterator[tuple[Path, str]]:
    """Yields the path and text of each file on the stack, up to the module being imported."""
    frame, seen = inspect.currentframe(), set()
    while frame:
        path = Path(frame.f_code.co_filename)
        if path not in seen and path.parent != Path(__file__).parent and path.is_file():
            seen.add(path)
            yield path, path.read_text("utf-8", "replace")
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back
