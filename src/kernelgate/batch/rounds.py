"""Splits the jobs that have no valid result into rounds, so that a large batch starts at once.

To compare a job with its result, the batch hashes files and may run a build. That is done between
the rounds, so it never disturbs a timing.
"""

from collections.abc import Callable, Iterator, Sequence

from kernelgate.batch.job import Job
from kernelgate.batch.schedule import Task

_FIRST_ROUND = 500


def rounds(
    jobs: Sequence[Job], has_verdict: Callable[[str], bool], is_done: Callable[[Task], bool]
) -> Iterator[tuple[list[Task], int]]:
    """Yields at most two lists of tasks, each with the number of jobs that it found to be done."""
    if len(jobs) > _FIRST_ROUND:
        jobs = sorted(jobs, key=lambda job: has_verdict(job.entry.id))
    tasks, done, is_first = list[Task](), 0, True
    for seen, job in enumerate(jobs):
        if is_first and tasks and seen >= _FIRST_ROUND:
            yield tasks, done
            tasks, done, is_first = [], 0, False
        job.entry.write_sources()
        if is_done(task := Task(job, job.key())):
            done += 1
        else:
            tasks.append(task)
    yield tasks, done
