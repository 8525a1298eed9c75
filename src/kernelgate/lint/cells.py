"""A worklist solver for the data-flow analysis.

A cell is the set of possible values of one variable or expression. Cells only grow. When one grows,
the syntax nodes that read it are visited again.
"""

import ast
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable

from kernelgate.lint.values import External, Value, Values

# Limits by type of value, because a loop can produce endlessly many strings and attribute paths.
_MAX_CELL_SIZE: dict[type, int] = {str: 48, External: 128}
_MAX_STEPS = 4_000_000


class TooComplexError(Exception):
    """The check would take more steps than are allowed."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class Cells:
    def __init__(self) -> None:
        self._values: defaultdict[Hashable, dict[Value, None]] = defaultdict(dict)
        self._readers: defaultdict[Hashable, dict[ast.AST, None]] = defaultdict(dict)
        self._queue: deque[ast.AST] = deque()
        self._queued: set[ast.AST] = set()
        self._reader: ast.AST | None = None
        self._steps = 0

    def get(self, *keys: Hashable) -> Values:
        found: Values = set()
        for key in keys:
            found.update(self._values.get(key, ()))
            if self._reader:
                self._readers[key][self._reader] = None
        self._spend(len(found) + len(keys))
        return found

    def add(self, key: Hashable, values: Collection[Value]) -> None:
        self._spend(len(values) + 1)
        cell = self._values[key]
        before = len(cell)
        # Sorted, so that a full cell drops the same values in every run.
        for value in sorted((value for value in values if value not in cell), key=_length_first):
            if len(cell) < _MAX_CELL_SIZE.get(type(value), _MAX_STEPS):
                cell[value] = None
        if len(cell) > before:
            self._schedule(self._readers.get(key, ()))

    def solve(self, nodes: Collection[ast.AST], visit: Callable[[ast.AST], None]) -> None:
        """Visits each node, and again whenever a cell that it read has grown."""
        self._schedule(nodes)
        while self._queue:
            self._reader = self._queue.popleft()
            self._queued.remove(self._reader)
            visit(self._reader)
        self._reader = None

    def _schedule(self, nodes: Collection[ast.AST]) -> None:
        self._spend(len(nodes))
        fresh = [node for node in nodes if node not in self._queued]
        self._queue.extend(fresh)
        self._queued.update(fresh)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise TooComplexError(
                "too many names refer to each other to check. Move generated code to another module"
            )


def _length_first(value: Value) -> tuple[int, str]:
    text = value.path if isinstance(value, External) else value if isinstance(value, str) else ""
    return len(text), text
