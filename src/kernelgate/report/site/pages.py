"""Renders the templates, and returns the text of each of the site's files by its name."""

import json
from collections.abc import Sequence
from importlib import resources

import jinja2
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from kernelgate.history.finds import OpenFind
from kernelgate.history.series import History
from kernelgate.history.shifts import Shift
from kernelgate.history.verdict import describe, explained_part, remarks
from kernelgate.report.operations import summary
from kernelgate.report.site import accuracy, formatting, profiles, sparkline, speed, sweeps
from kernelgate.report.site.caveats import find_caveats, headline
from kernelgate.report.site.chart import Json
from kernelgate.report.site.contents import Kernel, by_device, group_into_pages, on_previous_device
from kernelgate.report.site.folder import ASSETS, INDEX
from kernelgate.report.site.newest import Records
from kernelgate.report.site.regressions import open_ranges
from kernelgate.report.site.roofline import roofline_plot
from kernelgate.report.site.trend import run_labels, trend_chart
from kernelgate.text import printable, words

_FILTERS = ("change", "count", "digits", "duration", "moment", "percent", "prose", "times", "used")
_OWN_ASSETS = ("site.css", "phone.css", "copy.js", "controls.js", "charts.js")


def render(history: History, shifts: Sequence[Shift], finds: Sequence[OpenFind]) -> dict[str, str]:
    records = Records()
    pages = group_into_pages(history, shifts, records)
    page_of = {kernel: page for page in pages for kernel in page.kernels}
    positions = {run: position for position, run in enumerate(history.runs)}

    def trend(kernel: Kernel) -> Json:
        before = on_previous_device(kernel, page_of[kernel])
        return trend_chart([before, kernel] if before else [kernel], positions)

    templates = _templates()
    ranges = open_ranges(list(page_of))
    findings = {
        id(one.shift): one.finding for commit_range in ranges for one in commit_range.regressions
    }
    templates.globals.update(history=history, pages=pages, trend=trend)
    templates.globals.update(caveats=find_caveats(history, pages, records, finds))
    templates.globals["finding_of"] = lambda shift: findings.get(id(shift))
    notes = [finding.message for finding in remarks(history)]
    notes += [f"{message}. Only its times are shown." for message in records.unreadable.values()]
    index = templates.get_template("index.html")
    files = {INDEX: index.render(root="", kernels=list(page_of), ranges=ranges, notes=notes)}
    for page in pages:
        files[page.file] = templates.get_template("spec.html").render(root="../", page=page)
        for matrix in page.large_matrices:
            for file, kernels in matrix.files.items():
                files[file] = templates.get_template("cases.html").render(
                    root="../", page=page, matrix=matrix, file=file, kernels=kernels
                )
    return {name: printable(text) for name, text in files.items()} | _assets(history)


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters.update({name: getattr(formatting, name) for name in _FILTERS}, words=words)
    templates.globals.update(accuracy=accuracy, profiles=profiles, sparkline=sparkline, speed=speed)
    templates.globals.update(explained_part=explained_part, headline=headline, sweeps=sweeps)
    templates.globals.update(by_device=by_device, describe=describe, roofline_plot=roofline_plot)
    templates.globals.update(summary=summary)
    return templates


def _assets(history: History) -> dict[str, str]:
    own = resources.files(__package__) / ASSETS
    files = {name: (own / name).read_text("utf-8") for name in _OWN_ASSETS}
    files["plotly.min.js"] = get_plotlyjs()
    # A script and not JSON, because browsers do not let a file:// page fetch other files.
    files["runs.js"] = f"const RUNS = {json.dumps(run_labels(history.runs))};\n"
    return {f"{ASSETS}/{name}": text for name, text in files.items()}
