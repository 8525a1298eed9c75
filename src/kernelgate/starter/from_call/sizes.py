"""Turns the extents of a call's tensors into named sizes. Equal extents share one size."""

import keyword
import re
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from kernelgate.starter.from_call.naming import Arguments

_NAME = re.compile(r"[A-Za-z]\w{0,39}", re.ASCII)
# Counters, and words that a spec or a generator's parameters give another meaning.
_NO_SIZE = re.compile(
    r"[ij]|idx|index|step|epoch|rank|.*(?i:seed).*"
    r"|shape|dtype|device|torch|itemsize|(?i:inf|infinity|nan)"
)
_AXIS = re.compile(r"(.*_)?(dims?|axis|axes)\d?")


class Sizes:
    """`values` has the sizes that were asked for, and `guesses` says where each name came from."""

    def __init__(self, arguments: Arguments, integers: Mapping[str, int]) -> None:
        self.values: dict[str, int] = {}
        self.guesses: dict[str, str] = {}
        self._arguments, self._written = arguments, dict[int, str]()
        self._most_axes = max((one.values.dim() for one in arguments.tensors.values()), default=0)
        given = (arguments.inputs | arguments.init).items()
        passed = {n: v for n, v in given if type(v) is int and not self.is_axis(n, v)}
        own = {n: v for n, v in integers.items() if n not in arguments.inputs and n not in passed}
        self._variables = {n: v for n, v in own.items() if _may_name_size(n)}
        self._passed = {n: v for n, v in passed.items() if _may_name_size(n)}

    def is_axis(self, name: str, value: int) -> bool:
        return bool(_AXIS.fullmatch(name)) and value < self._most_axes

    def name(self, extent: int, otherwise: str) -> str:
        """Returns the size or the product for this extent, and adds a size if there is none."""
        if extent not in self._written:
            self._written[extent] = self._new(extent, otherwise)
        return self._written[extent]

    def known(self, value: Any) -> Any:
        """Returns the size that equals an integer, or else the value itself."""
        return self._written.get(value, value) if type(value) is int and value > 1 else value

    @property
    def extents(self) -> list[int]:
        return sorted(self._written)

    def _new(self, extent: int, otherwise: str) -> str:
        if equal := [n for n, v in (self._passed | self._variables).items() if v == extent]:
            origin = "the argument" if equal[0] in self._passed else "the caller's variable"
            also = f"; {', '.join(equal[1:4])} had the same value" if equal[1:] else ""
            return self._add(equal[0], extent, f"named after {origin}{also}")
        factors = [(name, value) for name, value in self._variables.items() if value > 1]
        for (_, one), (_, other) in combinations(factors, 2):
            if one * other == extent:
                return f"{self.name(one, otherwise)} * {self.name(other, otherwise)}"
        name = otherwise if _may_name_size(otherwise) else "n"
        while name in (*self.values, *self._variables, *self._arguments.inputs):
            name += "_"
        return self._add(name, extent, "no variable had this value, so the name is made up")

    def _add(self, name: str, extent: int, guess: str) -> str:
        self.values[name], self.guesses[name] = extent, guess
        return name


def _may_name_size(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not (_NO_SIZE.fullmatch(name) or keyword.iskeyword(name))
