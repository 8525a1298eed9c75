"""Makes a candidate from another revision import that revision's modules.

An editable install points at the working tree, and would give both revisions the same code.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


@dataclass(frozen=True)
class Moved(MetaPathFinder):
    working_tree: Path
    revision: Path

    def install(self) -> None:
        """Also forgets those that the reference has imported."""
        stale = {
            name
            for name, module in list(sys.modules.items())
            if "." not in name and name not in ("kernelgate", "__main__")
            if self._moved(getattr(module, "__dict__", {}).get("__spec__"))
        }
        for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
            del sys.modules[name]
        sys.meta_path.insert(0, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:  # a submodule follows its package
            return None
        usual = (one.find_spec(fullname, None) for one in sys.meta_path if one is not self)
        return self._moved(next(filter(None, usual), None))

    def _moved(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec is None or not (spec.has_location or spec.submodule_search_locations):
            return None
        place = next(iter(spec.submodule_search_locations or ()), str(spec.origin))
        if not (folder := Path(place).parent.resolve()).is_relative_to(self.working_tree):
            return None
        there = self.revision / folder.relative_to(self.working_tree)
        return PathFinder.find_spec(spec.name, [str(there)])
