"""Writes benchmark files, and runs `compare` on them."""

import json

import pytest
from paths import DATA
from typer.testing import CliRunner

from kernelgate.cli import app

EVAL = json.loads((DATA / "h200_eval_record.json").read_text())


@pytest.fixture(name="compare")
def compare_fixture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(base, head):
        for name, given in (("base.json", base), ("head.json", head)):
            data = given if isinstance(given, bytes) else json.dumps(given).encode()
            (tmp_path / name).write_bytes(data)
        words = ["compare", "base.json", "head.json", "--json=out.json", "--markdown=out.md"]
        code = CliRunner().invoke(app, words).exit_code
        return code, json.loads((tmp_path / "out.json").read_text())

    return run


def foreign(times_s, cpu="Some CPU"):
    stats = {name: {"median": t, "iqr": t / 100, "rounds": 500} for name, t in times_s.items()}
    benchmarks = [{"name": name, "stats": one} for name, one in stats.items()]
    return {"machine_info": {"cpu": {"brand_raw": cpu}}, "benchmarks": benchmarks}


def verdicts(said):
    return {one["name"]: one["verdict"] for one in said["benchmarks"]}


def codes(said):
    return [one["code"] for one in said["findings"]]


def with_stats(document, **stats):
    document["benchmarks"][0]["stats"].update(stats)
    return document
