"""The part of a record that says how fast a kernel is, and why. A share is a fraction of 1."""

from typing import Literal

from kernelgate.value import Value


class Missing(Value):
    """Why the field `figure` is null."""

    figure: str
    reason: str
    remedy: str | None = None


class UnavailableError(Exception):
    """A figure cannot be had here, which takes nothing from the others."""

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy

    def of(self, *figures: str) -> list[Missing]:
        return [Missing(figure=figure, reason=str(self), remedy=self.remedy) for figure in figures]


class Speedup(Value):
    """The baseline's median time over the candidate's, and its 95% interval."""

    baseline: str
    ratio: float
    low: float
    high: float


class GpuState(Value):
    """Over all of a benchmark's turns."""

    lowest_sm_clock_mhz: int
    highest_sm_clock_mhz: int
    memory_clock_mhz: int
    highest_temperature_c: int
    throttle_reasons: tuple[str, ...]
    other_processes: int


class Memory(Value):
    """The peak is the sum of the other two."""

    peak_bytes: int
    allocator_bytes: int  # with the inputs, the weights and the outputs
    outside_bytes: int | None  # taken from the driver, past PyTorch's allocator


class KernelLaunches(Value):
    name: str
    count: int
    total_us: float
    registers: int | None
    shared_bytes: int | None
    spill_bytes: int | None = None
    custom: bool | None = None  # launched by no operator of PyTorch's


class Copies(Value):
    """`kind` is CUPTI's, such as DtoD or DtoH, or else `set` for a memset."""

    kind: str
    count: int
    bytes: int
    total_us: float


class Launches(Value):
    count: int
    kernels: tuple[KernelLaunches, ...]  # the longest first
    copies: tuple[Copies, ...]
    host_syncs: int

    @property
    def has_custom(self) -> bool:
        return any(kernel.custom for kernel in self.kernels)

    @property
    def busy_us(self) -> float:
        return sum(k.total_us for k in self.kernels) + sum(c.total_us for c in self.copies)


class Energy(Value):
    per_call_j: float
    mean_power_w: float
    idle_power_w: float
    calls: int
    window_s: float


class SpeedOfLight(Value):
    compute_share: float
    memory_share: float
    score: float


class Roofline(Value):
    source: Literal["counters", "spec", "tensors"]
    operations: int | None
    bytes: int
    operations_per_byte: float | None
    bound: Literal["memory", "compute"] | None
    share_of_roof: float
    peak_gb_per_s: float
    peak_tflops: float | None  # for this mix of operations


class Occupancy(Value):
    """The limiter and the blocks are those of the longest launch."""

    achieved_share: float
    theoretical_share: float
    limiter: str
    blocks: int


class HitRates(Value):
    """Null for a cache that was not used."""

    l1_share: float | None
    l2_share: float | None


class Stall(Value):
    reason: str
    share: float
    meaning: str


class Profile(Value):
    contender: str
    memory: Memory | None = None
    launches: Launches | None = None
    energy: Energy | None = None
    speed_of_light: SpeedOfLight | None = None
    roofline: Roofline | None = None
    occupancy: Occupancy | None = None
    hit_rates: HitRates | None = None
    stalls: tuple[Stall, ...] | None = None
    missing: tuple[Missing, ...] = ()


class Ratios(Value):
    """The reference's figure over the candidate's, so that above 1 is better."""

    memory: float | None
    fusion: float | None
    energy: float | None
