"""Writes the history as a static site that works offline."""

from collections.abc import Sequence
from pathlib import Path

from kernelgate.history.finds import OpenFind
from kernelgate.history.series import History
from kernelgate.history.shifts import Shift
from kernelgate.report.site.folder import INDEX, replace_files
from kernelgate.report.site.pages import render

__all__ = ["write_site"]


def write_site(
    history: History, shifts: Sequence[Shift], out: Path, finds: Sequence[OpenFind] = ()
) -> Path:
    """Replaces an earlier report in `out`, and returns the first page."""
    replace_files(out, render(history, shifts, finds))
    return out / INDEX
