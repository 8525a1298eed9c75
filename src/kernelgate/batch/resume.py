"""Decides which results of an earlier batch are still valid."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import torch

from kernelgate import __version__
from kernelgate.batch.inputs import digest_of, is_installed_elsewhere
from kernelgate.batch.job import Line
from kernelgate.batch.schedule import Task
from kernelgate.errors import InputError, MachineError
from kernelgate.record import NEEDS_GPU, Status, VerdictError, has_finding
from kernelgate.session.options import Options
from kernelgate.settings import make_settings
from kernelgate.spec.suite import build_command
from kernelgate.worker.parent.build_command import build_once


class EarlierResults:
    """An earlier batch's lines. `local` is false for a cluster, whose packages may differ."""

    def __init__(
        self, lines: Mapping[str, Line], options: Options, device: str, local: bool
    ) -> None:
        self._lines, self._options, self._device, self._local = lines, options, device, local
        self._digest, self._builds = cache(digest_of), cache(self._build)

    def is_done(self, task: Task) -> bool:
        """Whether the task has a result that is still valid.

        A machine without a GPU accepts results from a GPU, unless the device is set to `cpu`.
        """
        line = self._lines.get(task.job.entry.id)
        if line is None or line.status is Status.NOT_RUN or line.key != task.key:
            return False
        if self._device == "auto" and line.status is Status.PASSED and has_finding(line, NEEDS_GPU):
            return False  # only `--device cpu` may leave cases out
        return (
            self._device in ("auto", line.device)
            and self._same_seed_and_versions(line)
            and self._fits_the_limits(line)
            and self._builds(task.job.entry.problem)
            and self._same_files(line)
        )

    def _same_seed_and_versions(self, line: Line) -> bool:
        if (record := line.record) is None:
            return True
        ran_with, release = record.environment, torch.__version__.partition("+")[0]
        same_torch = not self._local or ran_with.torch.partition("+")[0] == release
        same_seed = self._options.seed in (None, record.seed)
        return same_seed and same_torch and ran_with.kernelgate == __version__

    def _fits_the_limits(self, line: Line) -> bool:
        """Whether the result holds under the present time limits.

        Lower limits can change any verdict. Higher ones change only what may have run out of time.
        """
        now = self._options.limits
        then = line.limits or now
        if now.call_s < then.call_s or now.build_s < then.build_s:
            return False
        cut_short = has_finding(line, "not_sanitized")
        return now == then or not (line.status is Status.TIMEOUT or line.is_untimed or cut_short)

    def _build(self, problem: Path) -> bool:
        """Runs the spec's build command, so that an edited source shows as a changed library."""
        limits = self._options.limits
        try:
            if command := build_command(problem):
                build_once(command, make_settings("auto", 0, limits.call_s, limits.build_s))
        except (InputError, MachineError, VerdictError):
            return False
        return True

    def _same_files(self, line: Line) -> bool:
        return all(
            self._digest(name) == digest or (not self._local and is_installed_elsewhere(name))
            for name, digest in line.files.items()
        )
