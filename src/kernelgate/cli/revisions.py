"""Holds the options for timing git revisions, and imports PyTorch only when timing starts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelgate.cli.startup import warm_up
from kernelgate.errors import InputError

if TYPE_CHECKING:
    from kernelgate.git import Repository
    from kernelgate.regression.revisions import Revisions

_MOST_PERCENT = 1000


@dataclass(frozen=True)
class TimingOptions:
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
        from kernelgate.session.options import Options
        from kernelgate.session.revisions import revisions_of

        given = {"timeout": self.timeout_s, "build_timeout": self.build_timeout_s}
        options = Options.model_validate({"device": self.device, "seed": self.seed, **given})
        with revisions_of(repository, self.specs, self.threshold, options) as revisions:
            yield revisions
