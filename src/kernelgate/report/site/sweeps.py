"""Builds the plots of a matrix: time and rate against one key, for each choice of the others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kernelgate.record import Contender
from kernelgate.report.site.chart import Json, axis, figure, literal
from kernelgate.report.site.contents import Page, matrix_anchor
from kernelgate.report.site.newest import NewestResult
from kernelgate.report.sweep import Point, Sweep, described, sweeps_of
from kernelgate.report.sweep_table import sweep_notes
from kernelgate.text import words

Figure = Callable[[Point, Contender], float | None]

_LOG_RATIO = 16  # an axis whose values span this factor is logarithmic
_MOST_TICKS, _MOST_MARKERS = 8, 40
_UNITS = {10**6: "M", 1 << 20: "Mi", 1000: "k", 1 << 10: "Ki"}


@dataclass(frozen=True)
class SweepPlots:
    """`rate` is None if the record counts neither bytes nor operations."""

    sweep: Sweep
    outcome: NewestResult
    time: Json
    rate: Json | None

    @property
    def anchor(self) -> str:
        return matrix_anchor(self.sweep.label, self.outcome.device)

    @property
    def notes(self) -> list[str]:
        return list(sweep_notes(self.sweep))

    @property
    def choices(self) -> list[str]:
        """The label of each curve, which says how many of its cases failed."""
        failed = (sum(p.status.against_kernel for p in one) for one in self.sweep.curves.values())
        labels = zip(self.sweep.curves, failed, strict=True)
        return [f"{label} ({count} failed)" if count else label for label, count in labels]

    @property
    def bytes_from_work(self) -> bool:
        return any(point.benchmark and point.benchmark.work_bytes for point in self.sweep.points)


def plots_of(page: Page) -> Iterator[SweepPlots]:
    """Yields each matrix and direction on each device, from the newest run that timed it."""
    seen = set[tuple[str | None, str]]()
    for outcome in page.sources:
        for sweep in sweeps_of(outcome.result) if outcome.result else ():
            if (outcome.device, sweep.label) not in seen:
                seen.add((outcome.device, sweep.label))
                has_rate = any(sweep.rate(point, "candidate") for point in sweep.points)
                rate = _chart(sweep, sweep.rate, sweep.unit) if has_rate else None
                yield SweepPlots(sweep, outcome, _chart(sweep, Point.time_us, "µs"), rate)


def _chart(sweep: Sweep, value: Figure, unit: str) -> Json:
    """The traces hold only their styles. charts.js gives them the data of the chosen curve."""
    contenders = ["candidate", *sweep.baselines]

    def data(curve: Sequence[Point]) -> Json:
        ys = [y for point in curve for name in contenders if (y := value(point, name))]
        # Rates stay linear, so that they can be read as shares of a peak.
        scale = _log_scale(ys) if unit == "µs" and ys and _is_wide(ys) else {}
        return {"traces": _traces(sweep, curve, contenders, value), "yaxis": scale}

    dense = max(map(len, sweep.curves.values())) > _MOST_MARKERS
    return figure(
        [
            *(_style(sweep, index, name, unit, dense) for index, name in enumerate(contenders)),
            _marks("failed", "var(--red)", "x"),
            _marks("not run", "var(--muted)", "circle-open"),
        ],
        xaxis=_x_axis(sweep),
        yaxis=axis(unit, exponentformat="none", rangemode="tozero"),
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        hovermode="x unified",
        meta={"curves": [data(curve) for curve in sweep.curves.values()]},
    )


def _style(sweep: Sweep, index: int, name: Contender, unit: str, dense: bool) -> Json:
    colour = f"var(--hue{(index - 1) % 5 + 1})" if index else "var(--blue)"
    style = {
        "name": literal(name) if index else "kernel",
        "hovertemplate": f"%{{y:,.4~r}} {unit}%{{text}}",
        "marker": {"color": colour},
    }
    if not sweep.has_size:
        return style | {"type": "bar"}
    return style | {
        "mode": "lines+markers",  # a point between two gaps has no line
        "line": {"color": colour, "width": 1.3 if index else 2.2},
        "marker": {"color": colour, "size": 3 if dense else 6, "symbol": index % 6},
    }


def _marks(name: str, colour: str, symbol: str) -> Json:
    """The style of the marks along the bottom, for cases that failed or have no time."""
    return {
        "name": name,
        "mode": "markers",
        "yaxis": "y2",
        "marker": {"color": colour, "symbol": symbol, "size": 9},
        "hovertemplate": "%{text}<extra></extra>",
    }


def _traces(
    sweep: Sweep, curve: Sequence[Point], contenders: Sequence[Contender], value: Figure
) -> list[Json]:
    def xs(points: Sequence[Point]) -> list[int | str]:
        own = [point.values[sweep.axis] for point in points]
        return own if sweep.has_size else [literal(str(x)) for x in own]

    def line(name: Contender) -> Json:
        ys = [(y := value(point, name)) and float(f"{y:.4g}") for point in curve]
        if not (sweep.tied and name == "candidate"):
            return {"x": xs(curve), "y": ys, "text": ""}
        tied = (described({key: point.values[key] for key in sweep.tied}) for point in curve)
        return {"x": xs(curve), "y": ys, "text": [f" at {literal(text)}" for text in tied]}

    def marks(points: Sequence[Point]) -> Json:
        text = [words(point.status) for point in points]
        return {"x": xs(points), "y": [0.04] * len(points), "text": text}

    failed = [point for point in curve if point.status.against_kernel]
    untimed = [p for p in curve if not (p.status.against_kernel or p.time_us("candidate"))]
    return [*map(line, contenders), marks(failed), marks(untimed)]


def _x_axis(sweep: Sweep) -> Json:
    title = literal(sweep.axis + (f", with {' and '.join(sweep.tied)}" if sweep.tied else ""))
    if not sweep.has_size:
        return axis(title, type="category", showline=True)
    sizes = sorted(map(int, sweep.keys[sweep.axis]))
    # Sizes that grow by steps and not by factors have their median near the middle of their range.
    if _is_wide(sizes) and sizes[len(sizes) // 2] < sizes[-1] / 3:
        return axis(title, type="log", showline=True, hoverformat=",d", **_ticks(_spread(sizes)))
    ticks = _ticks(sizes) if len(sizes) <= _MOST_TICKS else {}
    return axis(title, type="linear", showline=True, hoverformat=",d", **ticks)


def _ticks(sizes: Sequence[int]) -> Json:
    def label(size: int) -> str:
        units = (
            (unit, name) for unit, name in _UNITS.items() if size >= 10_000 and not size % unit
        )
        return next((f"{size // unit}{name}" for unit, name in units), str(size))

    return {"tickvals": list(sizes), "ticktext": list(map(label, sizes))}


def _spread(sizes: Sequence[int]) -> list[int]:
    """Returns a few of the sizes, far enough apart on a logarithmic axis for their labels."""
    factor, ticks = (sizes[-1] / sizes[0]) ** (1 / _MOST_TICKS), [sizes[0]]
    for size in sizes:
        ticks += [size] if size >= ticks[-1] * factor else []
    return ticks


def _is_wide(values: Sequence[float]) -> bool:
    return 0 < _LOG_RATIO * min(values) <= max(values)


def _log_scale(values: Sequence[float]) -> Json:
    """Ticks are at 1, 2 and 5 times a power of ten, or over a wide range at the powers alone."""
    return {
        "type": "log",
        "dtick": 1 if max(values) > 1e3 * min(values) else "D2",
        "tickformat": ",~r",
    }
