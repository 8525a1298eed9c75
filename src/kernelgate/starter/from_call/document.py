"""Writes a draft as YAML, with a comment on each line that is a guess."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelgate.record import Finding
from kernelgate.starter.spec_text import pair

PLACEHOLDER = "FILL_IN"  # no size or function has this name, so a spec that has it is refused


@dataclass(frozen=True)
class Entry:
    """The value of one key of the spec, and the comment on its line."""

    value: Any
    guess: str = ""
    is_placeholder: bool = False


Section = Mapping[str, "Entry | Section"]


def write(file: str, heading: str, keys: Section) -> tuple[str, list[Finding]]:
    """Returns the text, and a finding for each marked line. Empty sections are left out."""
    lines, marks = [f"# {_one_line(heading)}"], []
    for text, key, entry in _lines(keys, ""):
        if entry and entry.guess:
            code = "fill_in" if entry.is_placeholder else "guess"
            text += f"  # {code.replace('_', ' ')}: {_one_line(entry.guess)}"
            message, line = _one_line(f"{key}: {entry.guess}"), len(lines) + 1
            marks.append(
                Finding(code=code, message=message, severity="warning", file=file, line=line)
            )
        lines.append(text)
    return "\n".join(lines) + "\n", marks


def _lines(keys: Section, indent: str) -> Iterator[tuple[str, str, Entry | None]]:
    for key, entry in keys.items():
        if isinstance(entry, Entry):
            yield indent + pair(key, entry.value), key, entry
        elif inner := list(_lines(entry, indent + "  ")):
            yield f"{indent}{key}:", key, None
            yield from inner


def _one_line(text: str) -> str:
    """A name from the user's program must not end a comment, or hold what YAML cannot read."""
    return "".join(one if one.isprintable() else "?" for one in " ".join(text.split()))
