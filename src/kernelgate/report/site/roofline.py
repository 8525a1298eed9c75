"""Builds one GPU's roofline plot, with each kernel and its reference under the recorded peaks."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelgate.figures import Roofline
from kernelgate.report.operations import excess, useful_roofline
from kernelgate.report.site import formatting
from kernelgate.report.site.chart import Json, axis, figure, literal, wrapped
from kernelgate.report.site.contents import Kernel
from kernelgate.report.site.profiles import SIDES, why_absent

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "star")
_HUES = 6
_OWN_ROOF = 1.5  # a peak this far above that of float32 is drawn too
_LONGEST_LEGEND = 26


@dataclass(frozen=True)
class Plot:
    chart: Json | None
    left_out: Counter[str]  # the number of kernels, by reason


@dataclass(frozen=True)
class _Dot:
    kernel: Kernel
    contender: str
    roofline: Roofline
    operations_per_byte: float
    tflops: float
    excess: float | None


def roofline_plot(kernels: Sequence[Kernel], root: str) -> Plot:
    """Plots the kernels of one device, coloured by spec, or within one spec by case or matrix."""
    dots = [dot for kernel in kernels for side in SIDES if (dot := _dot(kernel, side))]
    shown = {dot.kernel for dot in dots if dot.contender == "candidate"}
    left_out = Counter(why_absent(k, "candidate", "roofline") for k in kernels if k not in shown)
    if not dots:
        return Plot(None, left_out)
    bandwidth = max(dot.roofline.peak_gb_per_s for dot in dots) / 1e3
    peaks = _peaks(dots)
    xs = [*(dot.operations_per_byte for dot in dots), *(peak / bandwidth for peak in peaks)]
    left, right = min(xs) / 4, max(xs) * 8
    top = max([*peaks, *(dot.tflops for dot in dots)]) if peaks else right * bandwidth
    bottom = min(left * bandwidth, min(dot.tflops for dot in dots) / 2)
    on_slope = math.sqrt(left * min(peaks, default=top) / bandwidth) * 1.5
    one_spec = len({kernel.page for kernel in kernels}) == 1
    groups: dict[str, list[_Dot]] = {}
    for dot in dots:
        name = (dot.kernel.matrix or dot.kernel.case) if one_spec else dot.kernel.page
        groups.setdefault(name, []).append(dot)
    chart = figure(
        [
            *(_roof(bandwidth, peak, left, right) for peak in peaks or [right * bandwidth]),
            *(t for index, item in enumerate(groups.items()) for t in _group(index, *item, root)),
        ],
        xaxis=_log_axis("useful operations per byte", left, right),
        yaxis=_log_axis("useful TFLOP/s", bottom, top * 3),
        annotations=[
            *(_label(right, peak, name) for peak, name in peaks.items()),
            _label(on_slope, on_slope * bandwidth, f"{bandwidth:.3g} TB/s"),
        ],
    )
    chart["layout"]["legend"]["maxheight"] = 0.25  # a longer one scrolls
    return Plot(chart, left_out)


def _dot(kernel: Kernel, contender: str) -> _Dot | None:
    if (benchmark := kernel.benchmark) is None:
        return None
    roofline, timing = useful_roofline(benchmark, contender), benchmark.timing(contender)
    if not (roofline and timing and timing.median_us):
        return None
    x, operations = roofline.operations_per_byte or 0, roofline.operations or 0
    if not all(map(_fits_log_axis, [x, operations, timing.median_us, roofline.peak_gb_per_s])):
        return None
    tflops = operations / timing.median_us / 1e6
    return _Dot(kernel, contender, roofline, x, tflops, excess(benchmark, contender))


def _fits_log_axis(value: float) -> bool:
    """Whether `value` is positive, and moderate enough that products and ratios cannot overflow."""
    return 1e-30 < value < 1e30


def _peaks(dots: Sequence[_Dot]) -> dict[float, str]:
    """Returns the compute peaks to draw, with their labels.

    Each kernel's mix of operations has its own peak. Only the highest is drawn, and only if it is
    well above the float32 peak, which is drawn too.
    """
    gpu = dots[0].kernel.outcome.gpu
    float32 = gpu.peak_float32_tflops if gpu else 0
    highest = max(dot.roofline.peak_tflops or 0 for dot in dots)
    peaks = {float32: "float32"} | (
        {highest: "fastest mix"} if highest > _OWN_ROOF * float32 else {}
    )
    drawn = filter(_fits_log_axis, peaks)
    return {peak: f"{peaks[peak]}, {formatting.digits(peak)} TFLOP/s" for peak in drawn}


def _roof(bandwidth: float, peak: float, left: float, right: float) -> Json:
    return {
        "x": [left, peak / bandwidth, right],
        "y": [left * bandwidth, peak, peak],
        "mode": "lines",
        "line": {"color": "var(--text)", "width": 1.4},
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _group(index: int, name: str, dots: Sequence[_Dot], root: str) -> Iterator[Json]:
    colour, symbol = f"var(--hue{index % _HUES})", _SYMBOLS[index % len(_SYMBOLS)]
    short = name if len(name) <= _LONGEST_LEGEND else f"{name[: _LONGEST_LEGEND - 1]}…"
    for contender, filled in (("eager", False), ("candidate", True)):
        own = [dot for dot in dots if dot.contender == contender]
        # The hollow marker is larger, so that it shows around a kernel of the same speed.
        shape = (
            {"size": 8, "symbol": symbol} if filled else {"size": 14, "symbol": f"{symbol}-open"}
        )
        yield {
            "name": literal(short),
            "legendgroup": index + 1,
            "showlegend": filled,
            "x": [dot.operations_per_byte for dot in own],
            "y": [dot.tflops for dot in own],
            "mode": "markers",
            "marker": {"color": colour, **shape},
            "customdata": [root + dot.kernel.link for dot in own],
            "text": list(map(_hover, own)),
            "hovertemplate": "%{text}<extra></extra>",
        }


def _hover(dot: _Dot) -> str:
    more = (
        f"executes {formatting.times(dot.excess)} the useful operations<br>" if dot.excess else ""
    )
    return (
        f"<b>{wrapped(dot.kernel.name)}</b><br>"
        f"{SIDES[dot.contender]}: {formatting.percent(dot.roofline.share_of_roof)} of its roof<br>"
        f"{dot.tflops:.3g} TFLOP/s, {dot.operations_per_byte:.3g} operations per byte<br>"
        f"{more}from {wrapped(dot.kernel.run.label)}"
    )


def _log_axis(title: str, low: float, high: float) -> Json:
    span = [math.log10(low), math.log10(high)]
    return axis(title, type="log", range=span, dtick=1, exponentformat="none", showline=True)


def _label(x: float, y: float, text: str) -> Json:
    place = {"x": math.log10(x), "y": math.log10(y), "xanchor": "right", "yanchor": "bottom"}
    return place | {"text": text, "showarrow": False}
