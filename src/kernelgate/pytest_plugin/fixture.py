"""What the `kernel_benchmark` fixture gives a test."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pytest_benchmark.fixture import BenchmarkFixture

from kernelgate.pytest_plugin.samples import feed
from kernelgate.session.calls import time_functions

T = TypeVar("T")


class KernelBenchmark:
    """Times one call in device time, with a cold L2 cache, and reports it to pytest-benchmark."""

    def __init__(self, fixture: BenchmarkFixture, device: str) -> None:
        self._fixture, self._device = fixture, device
        self.extra_info: dict[str, Any] = fixture.extra_info

    @property
    def stats(self) -> Any:
        """As that of pytest-benchmark's fixture, in seconds. None before the call."""
        return self._fixture.stats

    def __call__(
        self,
        function: Callable[..., T],
        /,
        *args: Any,
        baseline: Callable[..., Any] | None = None,
        **kwargs: Any,
    ) -> T:
        """Time `function(*args, **kwargs)` under the GPU lock. Its result is not checked.

        Args:
            function: The kernel. It is called many times on these same arguments.
            *args: Its arguments.
            baseline: Another function of the same arguments. It is timed in turns with the
                kernel, and gets a row of its own.
            **kwargs: Its keyword arguments.

        Returns:
            What the first call of `function` returned.

        Raises:
            MachineError: The GPU cannot be locked, or `--kernelgate-device=cuda` finds none.

        Example:
            >>> def test_speed(kernel_benchmark):
            ...     kernel_benchmark(my_softmax, x, baseline=reference)
        """
        __tracebackhide__ = True
        fixture = self._fixture
        if fixture.disabled:  # as under xdist, where it only calls the function
            return cast(T, fixture(function, *args, **kwargs))
        fixture.skipped = True  # or a kernel that raises also gets a warning about the fixture
        functions = {"candidate": function} | ({} if baseline is None else {"baseline": baseline})
        result, timed, device = time_functions(functions, args, kwargs, self._device)
        fixture.group = fixture.group or (fixture.name if baseline else None)
        fixture.extra_info["kernel_benchmark"] = {"name": fixture.fullname, "device": device}
        second = copy.copy(fixture)
        second.name, second.fullname = (f"{n}-baseline" for n in (fixture.name, fixture.fullname))
        second.extra_info = dict(fixture.extra_info)
        for row, timing in zip((fixture, second), timed.timings, strict=False):
            feed(row, timed, timing)
        return cast(T, result)
