"""Computes the points of a sparkline: a chart of a kernel's last times that fits a table cell."""

import numpy

from kernelgate.history.tracks import tracks_of
from kernelgate.report.site.contents import Kernel

WIDTH, HEIGHT, RUNS = 84, 20, 40
_LEAST_RANGE = 0.15  # in log(time); on a smaller range, noise would look like a change


def points(kernel: Kernel) -> list[tuple[float, float]]:
    track = max(tracks_of(kernel.series), key=lambda track: track.runs[-1].order)
    same_sizes = [one.definition == kernel.newest.definition for one in track.origins]
    logs = numpy.log(track.times_us[same_sizes][-RUNS:])
    middle, span = (logs.max() + logs.min()) / 2, max(numpy.ptp(logs), _LEAST_RANGE)
    xs = numpy.linspace(0, WIDTH, len(logs))
    ys = HEIGHT * (0.5 - (logs - middle) / span)
    return list(zip(xs.round(1).tolist(), ys.round(1).tolist(), strict=True))
