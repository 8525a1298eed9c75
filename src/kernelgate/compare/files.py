"""Compares the saved results of two separate runs.

Separate runs differ by more than the spread of their samples, so the intervals allow extra noise.
"""

import math
import statistics
from collections.abc import Sequence

from kernelgate.compare.accepted import Accepted
from kernelgate.compare.comparison import (
    BROKEN_BASE,
    Compared,
    Comparison,
    ComparisonBuilder,
    Regression,
    Side,
)
from kernelgate.compare.costs import compare_costs
from kernelgate.compare.interval import CONFIDENCE, Estimate, pass_limit
from kernelgate.compare.measured import Measured, is_time, main_baseline
from kernelgate.compare.saved import Saved
from kernelgate.errors import InputError
from kernelgate.record import Record, Status, Verdict, benchmark_name, prefixed

Pair = tuple[Measured, Measured]

# The minimum standard deviation of the ratio of two runs, for GPU timing and wall-clock timing.
_DEVICE_NOISE, _DEVICE_NOISE_US, _HOST_NOISE = 0.01, 0.05, 0.04
_IQR_TO_MEDIANS_ERROR, _MAD_TO_DEVIATION = 0.93, 1.48
# Margins of `pass_limit` for wall-clock timing. A busy machine moves a mean more than a median.
_HOST_MARGIN, _HOST_MEAN_MARGIN = 1.25, 2


def compare_files(base: Saved, head: Saved, threshold: float, accepted: Accepted) -> Comparison:
    for saved in (base, head):
        if shard := saved.record and saved.record.shard:
            cause = f"it is only {shard} of a run. Join the parts with `kernelgate merge` first"
            raise InputError.at(saved.path, None, cause)
    builder = ComparisonBuilder()
    pairs = _pair_up(builder, base, head)
    sigmas = statistics.NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / 2 / max(len(pairs), 1))
    observed = _observed_noise(pairs)
    builder.benchmarks[:0] = [_compare(*pair, observed, sigmas, threshold) for pair in pairs]
    if base.record and head.record:
        _compare_records(builder, base.record, head.record)
    if record := head.record:
        owned = {finding for result in record.results for finding in result.findings}
        named = (prefixed(result, result.spec or result.candidate) for result in record.results)
        findings = [finding for one in named for finding in one.findings]
        findings += (finding for finding in record.findings if finding not in owned)
        errors = tuple(finding for finding in findings if finding.severity == "error")
        if record.status.against_kernel or (errors and record.status is Status.NOT_RUN):
            builder.verdicts.append(Verdict(status=record.status, findings=errors))
    old, new = (Side(name=str(saved.path), commit=saved.commit) for saved in (base, head))
    if not (pairs or builder.verdicts or any(one.code == BROKEN_BASE for one in builder.remarks)):
        raise builder.nothing_in_common(old, new)
    return builder.conclude(old, new, threshold, accepted.since(base.commit))


def _compare_records(builder: ComparisonBuilder, base: Record, head: Record) -> None:
    """Compares everything in two records except the times."""
    after = {result.spec: result for result in head.results}
    for old in base.results:
        new = after.get(old.spec)
        if new:
            compare_costs(builder, old, new)
            if old.status.against_kernel and new.status is Status.PASSED:
                builder.remark(BROKEN_BASE, f"{old.spec}: head passes, and base fails")
        if new is None or new.status is Status.PASSED:
            # `_pair_up` has already reported the removed cases that have a benchmark.
            known = {one.case for one in old.benchmarks} | {
                one.name for one in (new.cases if new else ())
            }
            for case in (case for case in old.cases if case.name not in known):
                name = benchmark_name(old.spec, case.name)
                builder.regressions.append(
                    Regression(name, "removed", "is missing from head's file")
                )


def _pair_up(builder: ComparisonBuilder, base: Saved, head: Saved) -> list[Pair]:
    old, new = ({one.name: one for one in saved.measured} for saved in (base, head))
    in_base, in_head = _names(base), _names(head)
    builder.untimed((n for n in in_head if n not in in_base), "new", "only head has it")
    for name in (name for name in in_base if name not in in_head):
        builder.untimed([name], "removed", "only base has it")
        builder.regressions.append(Regression(name, "removed", "is missing from head's file"))
    pairs = []
    for name in (name for name in in_head if name in in_base):
        if not (a := old.get(name)):
            builder.untimed([name], "not_run", "base has no time for it")
        elif not (b := new.get(name)):
            builder.unchecked(name, "not_run", "head has no time for it")
        elif a.fingerprint != b.fingerprint:
            why = f"base ran on {a.fingerprint}; head on {b.fingerprint}"
            builder.unchecked(name, "not_run", why)
        elif a.definition != b.definition:
            builder.unchecked(name, "changed", f"it was {a.definition}, and is {b.definition}")
        else:
            pairs.append((a, b))
    return pairs


def _names(saved: Saved) -> dict[str, None]:
    """Returns the names of all benchmarks, including those that a record lists without a time."""
    results = saved.record.results if saved.record else ()
    listed = (benchmark_name(r.spec, b.case, b.direction) for r in results for b in r.benchmarks)
    return dict.fromkeys([*listed, *(one.name for one in saved.measured)])


def _observed_noise(pairs: Sequence[Pair]) -> float:
    """Estimates the noise between the two runs from all benchmarks, so no slowdown inflates it."""
    logs = sorted(math.log(head.time_us / base.time_us) for base, head in pairs)
    instability = sorted(_instability(side) for pair in pairs for side in pair if not _on_gpu(side))
    observed = instability[len(instability) * 3 // 4] if instability else 0
    # Noise alone makes a sixth of the benchmarks faster by one standard deviation. So could a real
    # speed-up of all of them, but their ratios would then be close together.
    if sixth := len(logs) // 6:
        middle = statistics.median(logs)
        apart = _MAD_TO_DEVIATION * statistics.median(abs(one - middle) for one in logs)
        observed = max(observed, min(-logs[sixth], apart))
    return observed


def _instability(side: Measured) -> float:
    """Estimates from one run's samples how much its time may differ in another run.

    With wall-clock timing, a whole run can be as slow as the slow part of another run.
    """
    return max(side.spread, 0 if _on_gpu(side) else math.log(side.time_us / side.least_us)) / 2


def _on_gpu(side: Measured) -> bool:
    return side.fingerprint.driver is not None


def _compare(
    base: Measured, head: Measured, observed: float, sigmas: float, threshold: float
) -> Compared:
    log_ratio, sides = math.log(head.time_us / base.time_us), (base, head)
    own = math.hypot(*(_IQR_TO_MEDIANS_ERROR * s.spread / math.sqrt(s.count) for s in sides))
    least = _DEVICE_NOISE + _DEVICE_NOISE_US / base.time_us if _on_gpu(head) else _HOST_NOISE
    between, moved = max(least, observed, *map(_instability, sides)), _baseline_moved(base, head)
    found = Estimate.around(log_ratio, sigmas * math.hypot(own, between) + abs(moved))
    limit = pass_limit(threshold) if _on_gpu(head) else pass_limit(threshold, _HOST_MARGIN)
    explained = math.exp(max(moved, 0))  # a slowdown that the baseline shares is the machine's
    compared = Compared.timed(head.name, base.time_us, found, threshold, limit * explained)
    if between <= 2 * least and Estimate.around(log_ratio, sigmas * own).speed(threshold) == "same":
        compared = compared.model_copy(update={"verdict": "same"})  # as close as two runs can be
    if abs(moved) > threshold:
        note = f"its baseline moved by {math.expm1(moved):+.1%}"
        compared = compared.model_copy(update={"note": note})
    # A median hides slow calls that are fewer than half.
    limit = limit if _on_gpu(head) else pass_limit(threshold, _HOST_MEAN_MARGIN)
    if (old := _mean(base)) and (new := _mean(head)):
        (old_us, old_error), (new_us, new_error) = old, new
        least_ratio = (new_us - sigmas * new_error) / (old_us + sigmas * old_error)
        if least_ratio > limit * explained:
            noise = math.hypot(old_error / old_us, new_error / new_us, least, observed)
            found = Estimate.around(math.log(new_us / old_us), sigmas * noise + abs(moved))
            return compared.or_mean(Compared.timed(head.name, old_us, found, threshold, limit))
    return compared


def _mean(side: Measured) -> tuple[float, float] | None:
    """Returns the mean time and its standard error, if the file has both."""
    if side.mean_us and is_time(side.mean_us) and side.std_us is not None and side.std_us >= 0:
        return side.mean_us, side.std_us / math.sqrt(side.count)
    return None


def _baseline_moved(base: Measured, head: Measured) -> float:
    """Returns the baseline's log ratio. Its code is the same, so this measures the machine."""
    name = main_baseline([name for name in head.baselines_us if name in base.baselines_us])
    return math.log(head.baselines_us[name] / base.baselines_us[name]) if name else 0
