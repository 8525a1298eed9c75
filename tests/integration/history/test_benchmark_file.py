"""pytest-benchmark's own tool reads a file from a real H100 run."""

import json
import subprocess
import sys

import pytest
from paths import DATA

from kernelgate.record import Record


def test_pytest_benchmarks_file_holds_the_records_times_and_its_own_tool_reads_it(tmp_path):
    file = DATA / "h100_benchmarks.json"
    record = Record.model_validate_json((DATA / "h100_record.json").read_text())
    ours = [t.median_us for r in record.results for b in r.benchmarks for t in b.timings]
    theirs = [one["stats"]["median"] * 1e6 for one in json.loads(file.read_text())["benchmarks"]]
    assert theirs == pytest.approx(ours, abs=1e-3)
    command = [sys.executable, "-m", "pytest_benchmark", "compare", file]
    table = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "bench[mixture_reparam-large-candidate]" in table.stdout
