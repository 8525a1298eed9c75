"""Which processes are whose children."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path


def children_by_parent() -> defaultdict[int, list[int]]:
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(stat.parent.name))
    return children
