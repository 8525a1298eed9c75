"""Records and verdicts with absurd values, through every command that reads them."""

import json
from collections import defaultdict

import nightly_runs
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from paths import DATA
from typer.testing import CliRunner
from workflow_commands import ATTEMPTS, obeyed

from kernelgate.cli import app

RECORD = (DATA / "h200_eval_record.json").read_text()
DATES = ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2020-01-01T00:00:00"]
NUMBERS = [0, -1, 5e-324, 1e308, 10**400, float("nan"), float("inf")]
VALUES = [*NUMBERS, *DATES, ATTEMPTS, "", "\0\ud800", None, [], {}]


def holders(value, found):
    """For each key, the objects in `value` that have it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            found[key].append(value)
            holders(inner, found)
    for inner in value if isinstance(value, list) else ():
        holders(inner, found)
    return found


KEYS = sorted(holders(json.loads(RECORD), defaultdict(list)))


@pytest.fixture(autouse=True)
def _quickly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setattr("kernelgate.report.site.pages.get_plotlyjs", str)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(KEYS), value=st.sampled_from(VALUES))
@example(key="started", value=DATES[0])
@example(key="started", value=DATES[1])
@example(key="median_us", value=1e308)
@example(key="median_us", value=5e-324)
@example(key="operations", value=10**400)
@example(key="peak_gb_per_s", value=5e-324)
@example(key="peak_float32_tflops", value=5e-324)
@example(key="spec", value=ATTEMPTS)
@example(key="name", value=ATTEMPTS)
def test_a_record_is_used_or_refused_and_issues_no_workflow_command(tmp_path_factory, key, value):
    folder, document = tmp_path_factory.mktemp("odd"), json.loads(RECORD)
    for holder in holders(document, defaultdict(list))[key]:
        holder[key] = value
    file = nightly_runs.write(folder / "record.json", document)

    def run(*words, **env):
        env["KERNELGATE_HISTORY"] = str(folder / "history")
        done = CliRunner().invoke(app, [*map(str, words)], env=env, catch_exceptions=False)
        assert done.exit_code in (0, 2), done.output
        assert words[0] == "github" or obeyed(done.output) == []
        return done.exit_code

    assert run("github", "annotate", file, GITHUB_STEP_SUMMARY=str(folder / "summary.md")) == 0
    added = run("history", "add", file)
    assert run("history", "check") == run("history", "show", "") == added
    assert run("report", "--out", folder / "site") == added
