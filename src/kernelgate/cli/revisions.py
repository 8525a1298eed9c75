"""What a command needs in order to time: the card, and revisions. PyTorch is imported only then."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelgate.cli.startup import warm_up
from kernelgate.errors import InputError
from kernelgate.report.text import harmless

if TYPE_CHECKING:
    from kernelgate.git import Repository
    from kernelgate.regression.revisions import Revisions

_MOST_PERCENT = 1000


def timing_on(device: str) -> AbstractContextManager[None]:
    from kernelgate.timing.gpu_lock import gpu_lock

    return gpu_lock(device, lambda text: print(harmless(text), file=sys.stderr))


@dataclass(frozen=True)
class Timing:
    specs: Sequence[str]
    threshold_percent: float
    device: str
    seed: int | None
    timeout_s: float | None
    build_timeout_s: float | None

    @property
    def threshold(self) -> float:
        if not 0 < self.threshold_percent <= _MOST_PERCENT:
            raise InputError(f"--threshold must be above 0 and at most {_MOST_PERCENT} percent")
        return self.threshold_percent / 100

    @contextmanager
    def revisions(self, repository: "Repository") -> Iterator["Revisions"]:
        warm_up()
        from kernelgate.regression.checkouts import checkouts_of
        from kernelgate.regression.revisions import Revisions
        from kernelgate.settings import make_settings

        settings = make_settings(self.device, self.seed, self.timeout_s, self.build_timeout_s)
        with timing_on(settings.device), checkouts_of(repository) as checkouts:
            yield Revisions(checkouts, settings, self.specs, self.threshold)
