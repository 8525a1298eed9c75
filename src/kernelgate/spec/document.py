"""Reads a YAML file of limited size into plain values, and remembers the line of each."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kernelgate.errors import InputError
from kernelgate.reading import UNDECODABLE, UNDECODABLE_CAUSE, decode, read_up_to

Place = tuple[str | int, ...]
Complaint = tuple[Place, str]

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000

# Numbers follow YAML 1.2. PyYAML follows 1.1, where `1e-4` is a string and `010` is eight.
_INTEGER = re.compile(r"[-+]?\d[\d_]{0,40}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WORDS: dict[str, object] = {
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys(["true", "yes"], True),
    **dict.fromkeys(["false", "no"], False),
    **{f"{sign}.inf": float(f"{sign}inf") for sign in ("", "+", "-")},
    ".nan": float("nan"),
}
_HINTS = {r"'\t'": ". Indent with spaces", "'`'": ". Remove the Markdown fence"}


@dataclass
class Document:
    path: Path
    value: Any = None
    origins: dict[str, str] = field(default_factory=dict)  # the written case of each matrix case
    _lines: dict[Place, int] = field(default_factory=dict)
    _values_left: int = MAX_VALUES

    @classmethod
    def read(cls, path: Path) -> "Document":
        document, text = cls(path), _read_text(path)
        try:
            _check_events(path, text)
            root = yaml.compose(text, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            cause = ", ".join(filter(None, [error.context, error.problem]))
            cause += "".join(hint for sign, hint in _HINTS.items() if sign in cause)
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError.at(path, line, f"not YAML: {cause}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise InputError.at(path, line, f"not text: {error.reason}") from None
        if root is None:
            raise InputError.at(path, 1, "the file is empty")
        document.value = document._convert(root, ())
        return document

    def line(self, place: Place) -> int:
        """Returns the line of the value at `place`, or else of its nearest parent."""
        place = self.written(place)
        holders = (place[:length] for length in range(len(place), 0, -1))
        return next((self._lines[holder] for holder in holders if holder in self._lines), 1)

    def where(self, place: Place) -> str:
        name = f" {'.'.join(map(str, self.written(place)))}:" if place else ""
        return f"{self.path}:{self.line(place)}:{name}"

    def error(self, place: Place, cause: str) -> InputError:
        return InputError(f"{self.where(place)} {cause}")

    def written(self, place: Place) -> Place:
        """Returns the place in the file for a place in a case of a matrix."""
        origin = self.origins.get(str(place[1])) if place[1:] and place[0] == "cases" else None
        return ("cases", origin, *place[2:]) if origin else place

    def _convert(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self._values_left -= 1
        if self._values_left < 0 or depth > MAX_DEPTH:
            cause = f"its aliases expand past {MAX_VALUES} values or {MAX_DEPTH} levels"
            raise self.error(place[:1], cause)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*place, index] = item.start_mark.line + 1
            return [self._convert(v, (*place, i), depth + 1) for i, v in enumerate(node.value)]
        return self._convert_mapping(node, place, depth + 1)

    def _convert_mapping(self, node: yaml.Node, place: Place, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError.at(self.path, line, "a key must be a name")
            if key.value in lines:
                cause = f"duplicate key `{key.value}`, first on line {lines[key.value]}"
                raise InputError.at(self.path, line, cause)
            lines[key.value] = line
            if key.value != "<<":
                self._lines[*place, key.value] = line
                own[key.value] = self._convert(item, (*place, key.value), depth)
                continue
            for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                if not isinstance(source, yaml.MappingNode):
                    raise InputError.at(self.path, line, "`<<` must merge a mapping")
                merged = self._convert(source, place, depth) | merged
        return merged | own


def _read_text(path: Path) -> str:
    data = read_up_to(path, MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise InputError.at(path, 1, f"a spec may have at most {MAX_BYTES // 1024} KiB")
    text = decode(data)
    for number, line in enumerate(text.splitlines(), 1):
        if UNDECODABLE in line.partition("#")[0]:
            raise InputError.at(path, number, UNDECODABLE_CAUSE)
    return text


def _check_events(path: Path, text: str) -> None:
    """Refuses tags and oversized documents before `yaml.compose`, which could recurse too deep."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, Loader=yaml.BaseLoader)):
        line = event.start_mark.line + 1 if event.start_mark else 1
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError.at(path, line, f"nested more than {MAX_DEPTH} levels deep")
        if count > MAX_VALUES:
            raise InputError.at(path, line, f"more than {MAX_VALUES} values")
        if tag := getattr(event, "tag", None):
            raise InputError.at(path, line, f"tags such as `{tag}` are not allowed")


def _scalar(text: str) -> object:
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if len(text) < 64 and _FLOAT.fullmatch(text):
        return float(text.replace("_", ""))
    return _WORDS.get(text.lower(), text)
