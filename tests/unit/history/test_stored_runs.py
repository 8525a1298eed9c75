"""Files from a real H100 run, which every later version must still read."""

import json

import pytest
from paths import DATA

from kernelgate.compare.accepted import Accepted
from kernelgate.history.series import read_history
from kernelgate.history.shifts import find_shifts
from kernelgate.history.store import read_record, read_summary
from kernelgate.record import Record
from kernelgate.report import terminal


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("*_record.json")))
def test_a_version_1_record_opens_whole(name):
    text = (DATA / name).read_text()
    again = Record.model_validate_json(text).model_dump_json(exclude_unset=True)
    assert json.loads(again) == json.loads(text)


def test_a_version_1_history_opens_whole_and_shows_its_one_slow_commit():
    history = read_history(DATA / "history")
    assert (len(history.runs), len(history.series), history.damaged) == (12, 7, [])
    for run in history.runs:
        again = (
            read(run.path).model_dump_json(exclude_unset=True)
            for read in (read_summary, read_record)
        )
        assert [*map(json.loads, again)] == [*map(json.loads, run.path.read_text().splitlines())]
    (shift,) = find_shifts(history, Accepted(None))
    assert (shift.series.name, shift.bad.commit.subject) == ("log_softmax-fp32_tall", "Night 8")
    assert shift.ratio == pytest.approx(1.03, abs=0.005)


def test_the_speed_table_gives_ratios_and_the_share_of_the_copy_rate():
    record = Record.model_validate_json((DATA / "h100_record.json").read_text())
    row = next(line for line in terminal.speed_table(record) if "4194304x16x3" in line)
    assert row.split()[3:9] == ["93.8", "9992.5", "614.8", "106.50x", "6.55x", "94.1%"]
