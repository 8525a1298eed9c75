"""Parses the JSON that pytest-benchmark saves, from kernelgate or from any other project."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from kernelgate.compare.measured import Fingerprint, Measured, definition_of, is_time
from kernelgate.environment import Device, Environment
from kernelgate.git import Commit
from kernelgate.value import Value

_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class _Stats(Value):
    median: _Seconds
    min: _Seconds = 0
    iqr: _Seconds = 0
    mean: _Seconds = 0
    stddev: _Seconds = 0
    rounds: int = Field(1, le=10**18)


class _Entry(Value):
    name: str
    fullname: str | None = None
    group: str | None = None
    stats: _Stats
    extra_info: dict[str, Any] | None = None


class _Fixture(Value):
    """What the `kernel_benchmark` fixture adds: the test's full name, and the clock's device."""

    name: str
    device: Device


class _ExtraInfo(Value):
    """What kernelgate writes into a benchmark's `extra_info`."""

    contender: str
    sizes: dict[str, int]
    moved_bytes: int | None
    kernel_benchmark: _Fixture | None = None


class _CommitInfo(Value):
    id: str | None = None
    time: datetime | str | None = Field(None, union_mode="left_to_right")  # as the VCS printed it
    dirty: bool = False


class _Run(Environment):
    started: datetime | None = None
    devices: dict[str, Device] = {}  # noqa: RUF012 (by spec)


class BenchmarkFile(Value):
    benchmarks: tuple[_Entry, ...]
    saved: datetime | None = Field(None, alias="datetime")
    machine_info: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    commit_info: _CommitInfo | None = None
    kernelgate: _Run | None = None

    @property
    def started(self) -> datetime | None:
        return (self.kernelgate and self.kernelgate.started) or self.saved

    @property
    def commit(self) -> Commit | None:
        info = self.commit_info
        if info and info.id and info.id not in ("unknown", "unversioned"):
            time = info.time if isinstance(info.time, datetime) else None
            return Commit(id=info.id, time=time, dirty=info.dirty)
        return None

    def measured(self) -> Iterator[Measured]:
        groups: dict[str, dict[str, tuple[_Entry, _ExtraInfo]]] = {}
        for entry in filter(lambda entry: is_time(entry.stats.median * 1e6), self.benchmarks):
            if self.kernelgate and {"contender", "sizes"} <= (entry.extra_info or {}).keys():
                extra = _ExtraInfo.model_validate(entry.extra_info)
                name = extra.kernel_benchmark.name if extra.kernel_benchmark else entry.group
                groups.setdefault(name or entry.name, {})[extra.contender] = entry, extra
            else:
                yield _measured(entry.fullname or entry.name, self._machine(), entry.stats)
        for name, contenders in groups.items():
            if self.kernelgate and "candidate" in contenders:
                entry, extra = contenders.pop("candidate")
                devices = self.kernelgate.devices
                spec = max((s for s in devices if name.startswith(f"{s}-")), key=len, default=None)
                device = devices.get(spec or "", "cuda" if self.kernelgate.gpu else "cpu")
                if extra.kernel_benchmark:
                    spec, device = None, extra.kernel_benchmark.device
                yield replace(
                    _measured(name, Fingerprint.of(self.kernelgate, device), entry.stats),
                    definition=definition_of(extra.sizes, extra.moved_bytes),
                    spec=spec,
                    baselines_us={n: one.stats.median * 1e6 for n, (one, _) in contenders.items()},
                )

    def _machine(self) -> Fingerprint:
        """Returns the fingerprint. It omits the host name, which hosted runners change each run."""
        info, cpu = self.machine_info, self.machine_info.get("cpu")
        brand = cpu.get("brand_raw") or cpu.get("brand") if isinstance(cpu, dict) else None
        version = ".".join(str(info.get("python_version") or "").split(".")[:2])
        python = f"{version} ({info.get('python_implementation')})" if version else None
        return Fingerprint(str(brand or info.get("machine") or "an unknown machine"), python=python)


def _measured(name: str, fingerprint: Fingerprint, stats: _Stats) -> Measured:
    return Measured(
        name,
        fingerprint,
        time_us=stats.median * 1e6,
        spread=stats.iqr / stats.median,
        count=max(stats.rounds, 1),
        least_us=(stats.min if is_time(stats.min * 1e6) else stats.median) * 1e6,
        mean_us=stats.mean * 1e6,
        std_us=stats.stddev * 1e6,
    )
