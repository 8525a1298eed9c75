"""Leaves out the specs of the other parts, in `kernelgate run --shard`."""

import hashlib
from collections.abc import Mapping

import pytest

from kernelgate.pytest_plugin.run import Run
from kernelgate.shard import Shard, split_specs


class Sharding:
    """A plugin that splits the suite after pytest has selected its tests, as with `-k`."""

    def __init__(self, run: Run, number: int, count: int, durations_s: Mapping[str, float]) -> None:
        self._run, self._number, self._count, self._durations_s = run, number, count, durations_s

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if not items:
            return
        # A search on one runner may have saved a find that the others lack.
        names = sorted(item.name for item in items if not item.name.endswith(".finds]"))
        self._run.shard = shard = Shard(
            number=self._number,
            split=split_specs({item.path.stem for item in items}, self._count, self._durations_s),
            suite=self._run.suite,
            device=self._run.settings.device,
            tests=hashlib.sha256(ascii(names).encode()).hexdigest()[:12],
        )
        config.hook.pytest_deselected(items=[i for i in items if i.path.stem not in shard.specs])
        items[:] = [item for item in items if item.path.stem in shard.specs]
