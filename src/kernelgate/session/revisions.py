"""Sets up the comparison of git revisions, under the GPU lock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kernelgate.git import Repository
from kernelgate.regression.checkouts import checkouts_of
from kernelgate.regression.revisions import Revisions
from kernelgate.session.options import Options
from kernelgate.session.tasks import settings_of
from kernelgate.timing.gpu_lock import gpu_lock


@contextmanager
def revisions_of(
    repository: Repository, specs: Sequence[str], threshold: float, options: Options
) -> Iterator[Revisions]:
    settings = settings_of(options)
    with gpu_lock(settings.device), checkouts_of(repository) as checkouts:
        yield Revisions(checkouts, settings, specs, threshold)
