"""Times `history check` and `report` on synthetic histories of 200 benchmarks.

Run `python -m benchmarks.history_scale [RUNS...]` on any machine.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from kernelgate.compare.saved import read_saved
from kernelgate.errors import ExitCode
from kernelgate.history import store
from kernelgate.history.shapes import Floats

SPECS, CASES = 20, 10
_CONTENDERS = {"candidate": 1.0, "eager": 3.0, "compile": 1.5}  # their relative times
_SEED = 2026
_NOISE, _STEPPED_SHARE = 0.01, 0.1
_FIRST_NIGHT = datetime(2024, 1, 1, 2, tzinfo=UTC)
_PATTERN = Path(__file__).parents[1] / "tests/data/h100_record.json"


def draw_times_us(runs: int) -> Floats:
    """Returns times indexed by run, spec, case and contender. A tenth step up or down by 8%."""
    rng = np.random.default_rng(_SEED)
    levels = 10 ** rng.uniform(1, 3, (SPECS, CASES, 1)) * list(_CONTENDERS.values())
    stepped = np.argwhere(rng.random((SPECS, CASES)) < _STEPPED_SHARE)
    times_us: Floats = levels * rng.lognormal(0, _NOISE, (runs, *levels.shape))
    for spec, case in stepped:
        night = int(rng.uniform(0.1, 0.9) * runs)
        times_us[night:, spec, case, 0] *= rng.choice([1.08, 1 / 1.08])
    return times_us


def write_history(folder: Path, runs: int) -> None:
    environment = json.loads(_PATTERN.read_text())["environment"]
    draft = folder.with_suffix(".json")
    for night, times_us in enumerate(draw_times_us(runs)):
        started = (_FIRST_NIGHT + timedelta(days=night)).isoformat()
        sha = hashlib.sha1(str(night).encode()).hexdigest()
        record = {
            "started": started,
            "seed": night,
            "environment": environment,
            "commit": {"id": sha, "subject": f"Make the change of night {night}", "time": started},
            "results": [_result(spec, of_spec) for spec, of_spec in enumerate(times_us)],
        }
        draft.write_text(json.dumps(record))
        saved = read_saved(draft)
        store.add(folder, saved, saved.commit)


def measure(folder: Path, *words: str) -> str:
    """Runs one kernelgate command, and returns its time and peak memory as text."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "kernelgate", *words, "--history", "history"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (ExitCode.PASSED, ExitCode.FAILED):
        sys.exit(f"`kernelgate {' '.join(words)}` failed")
    return f"{time.perf_counter() - began:6.1f} s {usage.ru_maxrss / 1024:5.0f} MiB"


def _result(spec: int, times_us: Floats) -> dict[str, Any]:
    benchmarks = [
        {
            "case": f"case{case}",
            "direction": "forward",
            "sizes": {"rows": 1024 << case},
            "moved_bytes": 16 << 20,
            "copy_rate_gb_per_s": 3000,
            "timings": [
                {"contender": name, "median_us": time_us}
                for name, time_us in zip(_CONTENDERS, of_case, strict=True)
            ],
        }
        for case, of_case in enumerate(times_us.tolist())
    ]
    return {"spec": f"op{spec}", "candidate": "op.py", "device": "cuda", "benchmarks": benchmarks}


def main() -> None:
    print(f"{'runs':>5} {'history check':>18} {'report':>18} {'site':>9}")
    for runs in map(int, sys.argv[1:] or ["250", "500", "1000"]):
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as scratch:
            folder = Path(scratch)
            write_history(folder / "history", runs)
            check = measure(folder, "history", "check", "--no-retime")
            report = measure(folder, "report", "--out", "site")
            size = sum(path.stat().st_size for path in folder.glob("site/**/*.*"))
            print(f"{runs:5} {check} {report} {size / 2**20:5.1f} MiB", flush=True)


if __name__ == "__main__":
    main()
