"""Says in one sentence what limits a kernel's speed, using the first rule that applies."""

from collections.abc import Callable

from kernelgate.figures import Profile

_NEAR_PEAK = 0.6
_SHORT_US = 10
_MOSTLY = 0.5


def summarise(profile: Profile, time_us: float, sm_count: int | None) -> str:
    answers = (rule(profile, time_us, sm_count) for rule in _RULES)
    why = next((one.reason for one in profile.missing if one.figure == "speed_of_light"), None)
    return next(
        filter(None, answers), f"What bounds it is not known: {why or 'nothing was counted'}."
    )


def _gaps(profile: Profile, time_us: float, sm_count: int | None) -> str | None:
    launches = profile.launches
    if not launches or launches.busy_us >= _MOSTLY * time_us:
        return None
    cause = (
        "the host, which waits for the device" if launches.host_syncs else "the cost of launching"
    )
    return (
        f"It is bound by {cause}: the device works for {launches.busy_us:.1f} of {time_us:.1f} µs."
    )


def _roof(profile: Profile, time_us: float, sm_count: int | None) -> str | None:
    roof = profile.roofline
    if not roof or roof.share_of_roof < _NEAR_PEAK:
        return None
    if roof.bound == "compute" and roof.operations and roof.peak_tflops:
        rate = roof.operations / time_us / 1e6
        return f"It is bound by arithmetic: it does {rate:.0f} of {roof.peak_tflops:.0f} TFLOP/s."
    rate = roof.bytes / time_us / 1e3
    return f"It is bound by memory: it moves {rate:.0f} of {roof.peak_gb_per_s:.0f} GB/s."


def _busy_unit(profile: Profile, time_us: float, sm_count: int | None) -> str | None:
    usage = profile.speed_of_light
    if not usage or max(usage.compute_share, usage.memory_share) < _NEAR_PEAK:
        return None
    if usage.compute_share >= usage.memory_share:
        return f"It is bound by its instructions: the SMs are {usage.compute_share:.0%} busy."
    return f"It is bound by the caches or shared memory, which are {usage.memory_share:.0%} busy."


def _short(profile: Profile, time_us: float, sm_count: int | None) -> str | None:
    launches = profile.launches
    if not launches or not launches.count or launches.kernels[0].total_us >= _SHORT_US:
        return None
    return f"It is bound by the cost of launching: no kernel runs for {_SHORT_US} µs."


def _few_blocks(profile: Profile, time_us: float, sm_count: int | None) -> str | None:
    if not (profile.occupancy and sm_count) or profile.occupancy.blocks > _MOSTLY * sm_count:
        return None
    blocks = f"{profile.occupancy.blocks} block{'s' * (profile.occupancy.blocks != 1)}"
    cause = f"its longest launch has {blocks} for {sm_count} SMs"
    return f"It is bound by too little parallel work: {cause}."


def _latency(profile: Profile, time_us: float, sm_count: int | None) -> str | None:
    if not (profile.stalls and profile.occupancy):
        return None
    stall = profile.stalls[0]
    return (
        f"It is bound by latency: at {profile.occupancy.achieved_share:.0%} occupancy, warps spend "
        f"{stall.share:.0%} of their time in {stall.reason} ({stall.meaning})."
    )


_RULES: tuple[Callable[[Profile, float, int | None], str | None], ...] = (
    _gaps,
    _roof,
    _busy_unit,
    _short,
    _few_blocks,
    _latency,
)
