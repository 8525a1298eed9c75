"""Notes which CUDA kernels and Triton configurations the checked calls of a worker launch."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kernelgate.build import launch_counts
from kernelgate.coverage import Kind, Watched
from kernelgate.problem.symbol import file_of
from kernelgate.worker import protocol as wire
from kernelgate.worker.child.autotuning import (
    configuration_name,
    noting_choices,
    tuners_among,
    uses_triton,
)


class LaunchWatcher:
    """Watches only while a checked call runs, so nothing of it is left when the model is timed."""

    def __init__(self) -> None:
        # In the caller's process, an earlier library counts only once a trial launches from it.
        self._earlier = set(launch_counts.libraries)
        self._launched: set[tuple[str, int]] = set()  # a build's key, and a kernel's place in it
        self._chosen: dict[tuple[int, int], tuple[Any, Any]] = {}  # tuners and configurations
        self._source: Path | None = None
        self._fault: str | None = None
        self._reported: object = None

    @contextmanager
    def watching(self, request: object) -> Iterator[None]:
        if isinstance(request, wire.Load) and request.candidate:
            self._source = file_of(request.candidate)
        # A constructor may launch a kernel too, and a later call's result depends on it.
        checked = isinstance(request, wire.Call | wire.CallOnRows | wire.CallRearranged) or (
            isinstance(request, wire.Prepare) and request.conditions
        )
        with ExitStack() as stack:
            with self._noting_faults():
                if checked and not self._fault:
                    stack.callback(self._note_launches, _counts())
                    launch_counts.count(True)
                    stack.enter_context(noting_choices(self._chosen))
            yield

    def news(self) -> Watched | None:
        """Returns all that is known, or None if nothing was learnt since the last call."""
        libraries = launch_counts.libraries
        state = len(libraries), len(self._launched), len(self._chosen), uses_triton()
        if (state, self._fault) == self._reported:
            return None
        self._reported = state, self._fault
        with self._noting_faults():
            own = {*(libraries.keys() - self._earlier), *(key for key, _ in self._launched)}
            kernels: dict[str, bool] = {}
            for key in sorted(own):
                for index, name in enumerate(libraries[key].names):
                    kernels[name] = kernels.get(name) or (key, index) in self._launched
            found: dict[Kind, dict[str, bool]] = {"cuda": kernels, "triton": self._configurations()}
            return Watched(kernels=found, libraries=tuple(own), reason=self._fault)
        return Watched(reason=self._fault)

    def _note_launches(self, before: Mapping[tuple[str, int], int]) -> None:
        with self._noting_faults():
            launch_counts.count(False)
            self._launched |= {one for one, n in _counts().items() if n > before.get(one, 0)}

    def _configurations(self) -> dict[str, bool]:
        """Lists the kernels of the candidate's file, and of each file from which one was launched.

        A library has many others, which the candidate need not use.
        """
        if not uses_triton():
            return {}
        ran = [tuner for tuner, _ in self._chosen.values()]
        files = {id(names): names for names in (tuner.base_fn.__globals__ for tuner in ran)}
        source = self._source and str(self._source.resolve())
        for module in list(sys.modules.values()) if source else ():
            if (names := getattr(module, "__dict__", {})).get("__file__") == source:
                files[id(names)] = names
        tuners = [*ran, *(tuner for names in files.values() for tuner in tuners_among(names))]
        known = {configuration_name(tuner, one): False for tuner in tuners for one in tuner.configs}
        return known | {configuration_name(*pair): True for pair in self._chosen.values()}

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """A failure to watch must not change the verdict."""
        try:
            yield
        except Exception as error:
            self._fault = f"watching them failed: {type(error).__name__}: {error}"


def _counts() -> dict[tuple[str, int], int]:
    libraries = launch_counts.libraries.items()
    return {(key, index): n for key, one in libraries for index, n in enumerate(one.read())}
