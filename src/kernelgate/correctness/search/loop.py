"""Runs random draws until one fails or the time is over, and shrinks and saves a failure."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from random import Random

from kernelgate.correctness.case import open_runner
from kernelgate.correctness.explain import explain, report
from kernelgate.correctness.runner import Attempt, CheckContext, Runner
from kernelgate.correctness.search.replay import with_changes
from kernelgate.correctness.search.space import Space
from kernelgate.correctness.shrink import shrink
from kernelgate.finds import Find
from kernelgate.problem.definition import Case, derive_seed
from kernelgate.record import Finding, Search, Status, Verdict, unfinished, warn
from kernelgate.spec.finds import write_find

_DRAWS_IN_A_TURN = 8
_NEAR_SHARE = 0.5  # of the turns, once a draw has launched a new kernel

_log = logging.getLogger("kernelgate")


def search(context: CheckContext, cases: Sequence[Case], seconds: float, again: str) -> Search:
    """Searches the cases in turns. `again` is the command that repeats the search."""
    return _Loop(context, cases, again).run(seconds)


class _Loop:
    def __init__(self, context: CheckContext, cases: Sequence[Case], again: str) -> None:
        self._context, self._again = context, again
        self._random = Random(derive_seed(context.seed, "search"))
        self._cases = cycle(self._random.sample([case.name for case in cases], len(cases)))
        self._space = cache(self._prepared_space)
        self._leads: list[Find] = []  # the draws that launched a new kernel, the next to use last
        self._skipped, self._draws = Counter[str](), 0

    def run(self, seconds: float) -> Search:
        started, verdict, found = time.monotonic(), Verdict(), None
        while verdict.status is Status.PASSED:
            space, draws = self._next_turn()
            _log.info("%s: searching, after %d draws", self._context.problem.name, self._draws)
            with open_runner(self._context) as runner:
                for draw in draws:
                    attempt = self._try(runner, space, draw)
                    if attempt and not attempt.passed:
                        verdict, found = _Failure(runner, space, self._again).judge(draw, attempt)
                    goes_on = attempt.passed if attempt else draw is not draws[0]
                    if not goes_on or time.monotonic() - started > seconds:
                        break
            if time.monotonic() - started > seconds:
                break
        if not self._draws:
            verdict = unfinished("not_searched", f"no draw could run: {next(iter(self._skipped))}")
        return Search(
            **dict(verdict),
            draws=self._draws,
            skipped=self._skipped.total(),
            duration_s=time.monotonic() - started,
            find=found,
        )

    def _prepared_space(self, case: str) -> Space:
        (space := Space(self._context, self._context.problem.cases[case])).prepare()
        return space

    def _next_turn(self) -> tuple[Space, list[Find]]:
        """A turn needs a first draw without probes, as a check needs its plain trials."""
        random, lead = self._random, None
        if self._leads and random.random() < _NEAR_SHARE:
            self._leads.insert(0, lead := self._leads.pop())
        space = self._space(lead.case if lead else next(self._cases))
        another = partial(space.draw_near, lead) if lead else space.draw
        draws = [space.draw(random, 0), *(another(random) for _ in range(_DRAWS_IN_A_TURN - 1))]
        return space, draws

    def _try(self, runner: Runner, space: Space, draw: Find) -> Attempt | None:
        """Returns None if the draw cannot run."""
        before = self._launched()
        if isinstance(attempt := runner.try_probe(space.probe_for(draw)), str):
            self._skipped[attempt] += 1
            return None
        self._draws += 1
        if self._launched() - before:
            self._leads.append(draw)
        return attempt

    def _launched(self) -> set[str]:
        return {name for one in self._context.pool.watched for name in one.launched}


class _Failure:
    """Reduces a failed draw to a find, and saves that."""

    def __init__(self, runner: Runner, space: Space, again: str) -> None:
        self._runner, self._space, self._again = runner, space, again
        self._context = runner.context

    def judge(self, draw: Find, failed: Attempt) -> tuple[Verdict, Find | None]:
        if not failed.verdict.status.against_kernel:
            return failed.verdict, None
        fixed_sizes = replace(self._space.domain, sizes=())
        # A hang is not repeated, since each attempt would take the whole time limit.
        if failed.verdict.status is not Status.TIMEOUT and not self._context.has_lost_gpu:
            if not (alone := self._fails_alone(draw)):
                verdict = explain(self._runner, failed, fixed_sizes)
                why = "the draw passes in a new process, so a replay of it would show nothing"
                return self._with(verdict, warn("not_saved", why), self._again), None
            smaller = self._smallest(draw, alone)
            small = None if smaller == draw else self._fails_alone(smaller)
            draw, failed = (smaller, small) if small else (draw, alone)
            return self._saved(draw, explain(self._runner, failed, fixed_sizes))
        return self._saved(draw, report(self._context, failed))

    def _fails_alone(self, draw: Find) -> Attempt | None:
        self._runner.restart()
        attempt = self._runner.try_probe(self._space.probe_for(draw))
        if isinstance(attempt, Attempt) and attempt.verdict.status.against_kernel:
            return attempt
        return None

    def _smallest(self, draw: Find, failed: Attempt) -> Find:
        """Drops each probe that the failure does not need, and then lowers the sizes."""
        for name in list(draw.probes):
            others = {other: what for other, what in draw.probes.items() if other != name}
            probe = self._space.probe_for(fewer := draw.model_copy(update={"probes": others}))
            attempt = self._runner.try_probe(probe)
            if isinstance(attempt, Attempt) and attempt.code == failed.code:
                draw, failed = fewer, attempt
        sizes = shrink(self._runner, failed, self._space.sizes).probe.trial.variation.sizes
        return draw.model_copy(update={"sizes": dict(sizes)})

    def _saved(self, draw: Find, verdict: Verdict) -> tuple[Verdict, Find]:
        context, space = self._context, self._space
        checksum = None if context.has_lost_gpu else space.checksum(space.probe_for(draw))
        find = draw.model_copy(update={"device": context.device, "checksum": checksum})
        try:
            path = write_find(context.problem.path, find)
        except OSError as error:
            why = f"the find cannot be written beside {context.problem.path}: {error.strerror}"
            return self._with(verdict, warn("not_saved", why), self._again), find
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        said = warn("saved", f"every later check replays {shown}. Commit that file with the fix")
        return self._with(
            verdict, said, context.reproduce(cases=[find.case], trial=path.name)
        ), find

    def _with(self, verdict: Verdict, note: Finding, again: str) -> Verdict:
        noted = Verdict(status=verdict.status, findings=(*verdict.findings, note))
        return with_changes(noted, case=self._space.case.name, reproduce=again)
