"""Writes the HTML report for a synthetic history."""

import json
import random
import shutil

import nightly_runs
import pytest
from paths import DATA

from kernelgate.compare.accepted import Accepted
from kernelgate.history.series import read_history
from kernelgate.history.shifts import find_shifts
from kernelgate.report.site import write_site


def real(name):
    return json.loads((DATA / f"{name}.json").read_text())


def site(tmp_path, documents=(), out="site"):
    for document in documents:
        nightly_runs.add(tmp_path / "history", document)
    history = read_history(tmp_path / "history")
    return write_site(history, find_shifts(history, Accepted(None)), tmp_path / out)


def spec_page(index, stem):
    (page,) = index.parent.glob(f"specs/{stem}-*.html")
    return page


def stepped(night, at=20):
    return (110 if night >= at else 100) * random.Random(night).gauss(1, 0.003)


def with_result(document, **changes):
    document["results"][0].update(changes)
    return document


def on_gpu(document, name):
    document["environment"]["gpu"]["name"] = name
    return document


@pytest.fixture(name="red_site", scope="module")
def red_site_fixture(tmp_path_factory):
    """A new driver on night 8, a disturbed night 12, a step on night 20, and a profiled spec."""
    documents = [
        nightly_runs.record(n, {"slow": stepped(n), "same": 50}, driver="575" if n < 8 else "580")
        for n in range(30)
    ]
    documents[12]["results"][0]["benchmarks"][0]["disturbed"] = True
    profiled = real("h200_eval_record") | {"started": documents[-2]["started"]}
    return site(tmp_path_factory.mktemp("red"), [*documents, profiled])


@pytest.fixture(name="h100_site", scope="module")
def h100_site_fixture(tmp_path_factory):
    """Twelve real nights with profiles, in which log_softmax got 3% slower."""
    folder = tmp_path_factory.mktemp("h100")
    shutil.copytree(DATA / "history", folder / "history")
    return site(folder)
