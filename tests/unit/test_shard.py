"""A suite is split in the same way on every runner, by the durations in the history."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nightly_runs import add
from split_nights import part, whole

from kernelgate.errors import InputError
from kernelgate.history.durations import past_durations_s
from kernelgate.shard import parse_shard, split_specs

DURATIONS = st.dictionaries(st.text("abc", min_size=1, max_size=3), st.integers(0, 500), min_size=1)


@given(DURATIONS, st.integers(1, 8))
def test_each_spec_is_in_one_part_and_no_part_is_a_whole_spec_ahead(durations_s, count):
    split = split_specs(list(durations_s), count, durations_s)
    assert split == split_specs(list(durations_s)[::-1], count, durations_s)
    assert sorted(spec for specs in split for spec in specs) == sorted(durations_s)
    assert sum(map(bool, split)) == min(count, len(durations_s))
    loads_s = [sum(map(durations_s.get, specs)) for specs in split]
    assert max(loads_s) - min(loads_s) <= max(durations_s.values())


def test_a_new_spec_counts_as_the_median_of_the_suite():
    known = {"a": 30, "b": 20, "c": 10, "removed": 9000}
    assert split_specs(["a", "b", "c", "new"], 2, known) == (("a", "c"), ("b", "new"))
    assert split_specs("abcde", 2, {}) == (("a", "c", "e"), ("b", "d"))


def test_a_duration_is_the_median_of_the_last_whole_runs(tmp_path):
    folder = tmp_path / "history"
    assert past_durations_s(folder) == {}
    for night, seconds in enumerate([1, 1, 1, 1, 7, 8, 900, 9]):
        add(folder, whole(night, {"a": seconds}))
    add(folder, part(1, night=9))
    assert past_durations_s(folder) == {"a": 8}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "takes K/N") for text in ("", "2", "1/", "-1/2", "1.5/2", "1/2/3", "K/N")),
        *((text, "K must be from 1 to 2") for text in ("0/2", "3/2")),
        *((text, "N must be from 1 to 256") for text in ("1/0", "1/257")),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_shard(text)
