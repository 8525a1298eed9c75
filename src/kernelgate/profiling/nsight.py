"""Builds Nsight Compute's command line, and parses its CSV into the counters of each launch."""

import csv
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelgate.build.toolchain import find_toolkit
from kernelgate.errors import MachineError
from kernelgate.figures import UnavailableError

Row = Mapping[Any, str]
Counters = Mapping[str, float]  # in base units: nanoseconds, bytes and percent

DURATION = "gpu__time_duration.sum"
COMPUTE = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
MEMORY = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"
TRAFFIC = "dram__bytes.sum"
ACTIVE_CYCLES = "sm__cycles_active.avg"
ACHIEVED = "sm__warps_active.avg.pct_of_peak_sustained_active"
THEORETICAL = "sm__maximum_warps_per_active_cycle_pct"
BLOCKS = "launch__grid_size"
LIMITS = re.compile(r"launch__occupancy_limit_(\w+)")
INSTRUCTIONS = re.compile(r"smsp__sass_thread_inst_executed_op_([dfh])(add|mul|fma)2?_pred_on.sum")
# Turing and Blackwell count several types together, as in `src_fp4_fp6_fp8_dst_fp32`.
TENSOR_OPERATIONS = re.compile(
    r"sm__ops_path_tensor_src_([a-z]+[0-9]+(_[a-z]+[0-9]+)*)(_dst_[a-z0-9]+)?.sum"
)
STALLS = re.compile(r"smsp__warps_issue_stalled_([a-z_]+).sum")
SECTORS, HITS = "{}__t_sectors.sum", "{}__t_sectors_lookup_hit.sum"

# ncu gives `n/a` for a name that the GPU lacks, but fails for a pattern that matches nothing.
_NAMED = (
    *(DURATION, COMPUTE, MEMORY, TRAFFIC, ACTIVE_CYCLES, ACHIEVED, THEORETICAL, BLOCKS),
    *(form.format(cache) for cache in ("l1tex", "lts") for form in (SECTORS, HITS)),
    "launch__occupancy_limit_blocks",  # ncu then reports the other limits too
)
_OPTIONS = (
    *("--clock-control=none", "--profile-from-start=off", "--target-processes=application-only"),
    *("--pipeline-boost-state=dynamic", "--config-file=off"),
    *("--import-sass=no", "--apply-rules=no"),
    *("--nvtx", "--csv", "--page=raw", "--print-units=base"),
)
ENVIRONMENT = {"LC_NUMERIC": "C", "LC_ALL": "C.UTF-8"}  # ncu formats numbers by the locale
_LABEL = re.compile(r":kernelgate (\d+):")
_REMEDIES = {
    "ERR_NVGPUCTRPERM": "Run as root, or load the host's driver with the option "
    "NVreg_RestrictProfilingToAdminUsers=0.",
    "resource was unavailable": "Stop other programs that read the counters, such as DCGM.",
    "": "Try `ncu` on a small program: it must support the driver and the GPU.",
}


def command(log: Path) -> list[str]:
    found = shutil.which("ncu")
    with suppress(MachineError):
        found = found or shutil.which("ncu", path=find_toolkit().root / "bin")
    if not found:
        raise UnavailableError("Nsight Compute was not found", "Install it, and put ncu on PATH.")
    patterns = (f"regex:^{one.pattern}$" for one in (INSTRUCTIONS, TENSOR_OPERATIONS, STALLS))
    return [found, *_OPTIONS, f"--log-file={log}", f"--metrics={','.join([*_NAMED, *patterns])}"]


def read_report(report: str) -> dict[int, list[Row]]:
    """Returns the CSV rows, one for each launch, grouped by their `CollectCounters` label."""
    found: dict[int, list[Row]] = {}
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        ranges = "".join(str(cell) for head, cell in row.items() if "Start/Stop_Range" in str(head))
        if label := _LABEL.search(ranges):
            found.setdefault(int(label[1]), []).append(row)
    if not found and (fault := re.search(r"^==ERROR== (.+)", report, re.MULTILINE)):
        remedy = next(remedy for sign, remedy in _REMEDIES.items() if sign in report)
        raise UnavailableError(f"Nsight Compute failed: {fault[1].strip()[:300]}", remedy)
    return found


def counters_of(row: Row) -> Counters:
    if None in row or None in row.values():
        cause = f"has too {'many' if None in row else 'few'} cells"
        raise UnavailableError(f"a row in Nsight Compute's CSV {cause}", _REMEDIES[""])
    return _RowCounters(row)


class _RowCounters(Counters):
    """Reads a counter when it is asked for, so a missing one costs only the figures that use it."""

    def __init__(self, row: Row) -> None:
        self._row = row

    def __getitem__(self, name: str) -> float:
        if (cell := self._row.get(name, "n/a")) == "n/a":
            raise UnavailableError(f"Nsight Compute gave no {name} for this GPU")
        if not re.fullmatch(r"\d[\d,]*(\.\d+)?", cell):
            raise UnavailableError(f"Nsight Compute gave {cell!r:.40} for {name}", _REMEDIES[""])
        return float(cell.replace(",", ""))

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __len__(self) -> int:
        return len(self._row)
