"""The performance metrics in a record. A field named `share` is a fraction between 0 and 1."""

from typing import Literal

from kernelgate.value import Value


class Missing(Value):
    """Explains why the metric named `figure` is null."""

    figure: str
    reason: str
    remedy: str | None = None


class UnavailableError(Exception):
    """Raised when one metric cannot be measured here. The other metrics are not affected."""

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy

    def of(self, *figures: str) -> list[Missing]:
        return [Missing(figure=figure, reason=str(self), remedy=self.remedy) for figure in figures]


class Speedup(Value):
    """The baseline's median time divided by the candidate's, with its 95% confidence interval."""

    baseline: str
    ratio: float
    low: float
    high: float


class GpuState(Value):
    """The GPU's clocks, temperature and other users during a whole benchmark."""

    lowest_sm_clock_mhz: int
    highest_sm_clock_mhz: int
    memory_clock_mhz: int
    highest_temperature_c: int
    throttle_reasons: tuple[str, ...]
    other_processes: int


class Memory(Value):
    """The peak GPU memory of a call. `peak_bytes` is the sum of the other two fields."""

    peak_bytes: int
    allocator_bytes: int  # includes the inputs, the weights and the outputs
    outside_bytes: int | None  # allocated from the driver, bypassing PyTorch's allocator


class KernelLaunches(Value):
    name: str
    count: int
    total_us: float
    registers: int | None
    shared_bytes: int | None
    spill_bytes: int | None = None
    custom: bool | None = None  # true unless one of PyTorch's own operators launched it


class Copies(Value):
    """The memory copies of one kind: CUPTI's name, such as DtoD or DtoH, or `set` for a memset."""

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
    """Achieved and theoretical occupancy. `limiter` and `blocks` describe the longest launch."""

    achieved_share: float
    theoretical_share: float
    limiter: str
    blocks: int


class HitRates(Value):
    """The L1 and L2 hit rates. A rate is null if that cache was not used."""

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
    """The reference's metrics divided by the candidate's. Above 1, the candidate is better."""

    memory: float | None
    fusion: float | None
    energy: float | None
