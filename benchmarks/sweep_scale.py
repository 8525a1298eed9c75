"""Measures the time and memory of `check` and `run` on a matrix of many small cases.

Run `python -m benchmarks.sweep_scale [check|run|load] [CASES...]` on any Linux machine. It uses the
CPU. Memory is the proportional set size, summed over the command and all its workers. Mapped files
are left out, because a process's share of them depends on what else runs on the machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_COUNTS = {"check": [100, 1000], "run": [100, 1000], "load": [1000, 10_000]}
_WIDTHS = 10
_POLL_S = 0.25
_MODEL = """\
def reference(x, weight):
    return x * weight


def candidate(x, weight):
    return weight * x
"""
_SPEC = """\
version: 1
reference: scale.py:reference
candidate: scale.py:candidate
inputs:
  x: {{shape: [rows, 8 * groups], normal: {{}}}}
  weight: {{shape: [8 * groups], uniform: {{low: 1, high: 2}}}}
work: {{bytes: (2 * rows + 1) * 8 * groups * itemsize}}
trials: 1
baselines: [eager]
cases:
  sweep:
    matrix: {{rows: {rows}, groups: {groups}}}
"""


def write_spec(folder: Path, cases: int) -> Path:
    rows, groups = list(range(1, cases // _WIDTHS + 1)), list(range(1, _WIDTHS + 1))
    (folder / "scale.py").write_text(_MODEL)
    (spec := folder / "scale.yaml").write_text(_SPEC.format(rows=rows, groups=groups))
    return spec


def measure(spec: Path, command: str) -> str:
    """Runs one command, and returns its wall time, CPU time, peak memory and record's size."""
    record = spec.with_name("record.json")
    words = [command, str(spec), "--device", "cpu", "--seed", "1", "--json", str(record)]
    began, peak_kib, ticks = time.perf_counter(), 0, dict[int, int]()
    with subprocess.Popen(
        [sys.executable, "-m", "kernelgate", *words],
        stdout=(log := spec.with_name("log").open("w")),
        stderr=log,
    ) as process:
        while process.poll() is None:
            ticks |= (tree := _tree(process.pid))
            peak_kib = max(peak_kib, sum(map(_memory_kib, tree)))
            time.sleep(_POLL_S)
    wall_s, cpu_s = time.perf_counter() - began, sum(ticks.values()) / os.sysconf("SC_CLK_TCK")
    log.close()
    if process.returncode:
        sys.exit(f"`kernelgate {command}` failed:\n{Path(log.name).read_text()[-2000:]}")
    record_mib = record.stat().st_size / 2**20
    return f"{wall_s:7.1f} {cpu_s:7.1f} {peak_kib / 1024:9.0f} {record_mib:11.1f}"


def measure_load(spec: Path) -> str:
    """Returns the wall time and the CPU time of loading the spec, without the imports."""
    from kernelgate.spec.suite import load_problem

    wall_s, cpu_s = time.perf_counter(), time.process_time()
    load_problem(spec)
    return f"{time.perf_counter() - wall_s:7.1f} {time.process_time() - cpu_s:7.1f}"


def _tree(root: int) -> dict[int, int]:
    """Returns the clock ticks of CPU time that `root` and each of its descendants have used."""
    parents, ticks = {}, {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            pid, fields = int(file.parent.name), file.read_text().rpartition(")")[2].split()
            parents[pid], ticks[pid] = int(fields[1]), int(fields[11]) + int(fields[12])
    tree = [root]
    for pid in tree:
        tree += [child for child, parent in parents.items() if parent == pid]
    return {pid: ticks[pid] for pid in tree if pid in ticks}


def _memory_kib(pid: int) -> int:
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except OSError:  # it has just ended
        return 0
    return sum(int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))


def main() -> None:
    counts = [int(word) for word in sys.argv[1:] if word.isdigit()]
    commands = [word for word in sys.argv[1:] if not word.isdigit()] or list(_COUNTS)
    if not set(commands) <= _COUNTS.keys() or any(n % _WIDTHS or not n for n in counts):
        sys.exit(f"give any of {', '.join(_COUNTS)}, and numbers of cases that {_WIDTHS} divides")
    print(f"{'':5} {'cases':>6} {'wall s':>7} {'CPU s':>7} {'peak MiB':>9} {'record MiB':>11}")
    for command in commands:
        for cases in counts or _COUNTS[command]:
            with tempfile.TemporaryDirectory(prefix="kernelgate-") as scratch:
                spec = write_spec(Path(scratch), cases)
                figures = measure_load(spec) if command == "load" else measure(spec, command)
            print(f"{command:5} {cases:6} {figures}", flush=True)


if __name__ == "__main__":
    main()
