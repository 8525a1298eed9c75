"""Has the reference's worker screen the later probes while the candidate runs the earlier ones."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from kernelgate.correctness.growth import Growth
from kernelgate.correctness.probes import Probe
from kernelgate.correctness.runner import Runner

# After a failure, the screening of one more probe may be under way. It gets this long to end, since
# killing the worker means starting a new one.
_PATIENCE_S, _POLL_S = 2, 0.02


@contextmanager
def looking_ahead(runner: Runner, probes: Sequence[Probe]) -> Iterator[Iterator[Probe]]:
    """Yields the probes in order, each once it has been screened.

    An exception is dropped, since the probe meets it again in its turn.
    """
    pool, growth, stopped = runner.context.pool, Growth(runner), False

    def screen(probe: Probe) -> None:
        if not (stopped or runner.why_not_wanted(probe)):
            sized = growth.sized(probe) if probe.growth else probe
            if isinstance(sized, str) or runner.screening.reason(sized):
                for milder in probe.milder:
                    screen(milder)

    def when_done(probe: Probe, job: Future[None]) -> Probe:
        wait([job])
        return probe

    pool.start("eager")
    with ThreadPoolExecutor(1) as thread:
        jobs = [thread.submit(screen, probe) for probe in probes]
        try:
            yield map(when_done, probes, jobs)
        finally:
            stopped = True
            if wait(jobs, _PATIENCE_S).not_done:
                while wait(jobs, _POLL_S).not_done:
                    pool.latest("eager").kill()
                pool.latest("eager").close()
                runner.screening.forget()
