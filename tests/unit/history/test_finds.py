"""A find travels with the history, and is open until a later run passes its replay."""

import json
from itertools import count

import pytest
from history_commands import check, folder_fixture, history  # noqa: F401
from paths import DATA
from typer.testing import CliRunner

from kernelgate.cli import app
from kernelgate.finds import Find
from kernelgate.spec.finds import files_of, read_find

FIND = Find(case="small", probes={"nan": "x had a few NaN"}, seed=5, sizes={"dim": 11})
RECORD = json.loads((DATA / "h100_record.json").read_text())
SPEC = RECORD["results"][0]["spec"]


@pytest.fixture
def night(folder, tmp_path):
    """Adds a run that has made the find, or has replayed it with this status, or neither."""
    days = count(10)

    def add(found=False, replay=None, device="cuda", **more):
        result = RECORD["results"][0] | {"device": device}
        if found:
            result["search"] = {"status": "incorrect", "find": FIND.model_dump()}
        result["finds"] = [{"find": FIND.model_dump(), "status": replay}] if replay else []
        record = RECORD | {"results": [result], "started": f"2026-01-{next(days)}T00:00:00Z"}
        (tmp_path / "record.json").write_text(json.dumps(record | more))
        assert history("add", tmp_path / "record.json").exit_code == 0

    add(found=True)
    return add


def open_ones(folder):
    code, said = check(folder, "--no-retime")
    return code, [one["message"] for one in said["findings"] if one["code"] == "open_find"]


@pytest.mark.parametrize(
    "later",
    [
        {},
        {"replay": "not_run"},
        {"replay": "crashed"},
        {"replay": "passed", "device": "cpu"},
        {"replay": "passed", "dtype": "float64"},
        {"replay": "passed", "started": "2026-01-01T00:00:00Z"},
    ],
    ids=str,
)
def test_only_a_later_pass_of_the_same_draw_closes_a_find(folder, night, later):
    night(**later)
    code, (message,) = open_ones(folder)
    assert (code, FIND.file_name in message) == (1, True)
    night(replay="passed")
    assert open_ones(folder) == (0, [])


def test_a_reviewed_line_gives_a_find_up(folder, night, tmp_path):
    line = open_ones(folder)[1][0].rpartition(": `")[2].replace("the reason`", "NaN is refused")
    (tmp_path / "accepted-regressions.txt").write_text(line)
    assert open_ones(folder) == (0, [])


def test_restore_saves_each_open_find_beside_its_spec_once(night, tmp_path):
    assert "not_restored" in history("restore").output
    (spec := tmp_path / f"specs/{SPEC}.yaml").parent.mkdir()
    spec.touch()
    assert history("restore").output.endswith(": 1 find\n")
    assert [read_find(file).find for file in files_of(spec)] == [FIND]
    assert history("restore").output.endswith(": 0 finds\n")


def test_restore_passes_on_the_first_night(folder):
    assert history("restore").exit_code == 0


def test_the_report_is_not_green_while_a_find_is_open(night, tmp_path):
    night()
    assert CliRunner().invoke(app, ["report", "--out=site"]).exit_code == 0
    assert "1 open find" in (tmp_path / "site/index.html").read_text()
