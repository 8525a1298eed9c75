"""Where a run's seed comes from."""

import pytest

from kernelgate.errors import InputError
from kernelgate.session.options import parse_options
from kernelgate.session.tasks import settings_of


def seed_of(**given):
    return settings_of(parse_options(given | {"device": "cpu"}, ["device", "seed"])).seed


def test_the_variable_is_the_default_of_the_option(monkeypatch):
    monkeypatch.setenv("KERNELGATE_SEED", "0")
    assert (seed_of(), seed_of(seed=None), seed_of(seed=5)) == (0, 0, 5)


def test_each_run_has_a_new_seed_if_the_variable_is_unset_or_empty(monkeypatch):
    monkeypatch.delenv("KERNELGATE_SEED")
    seeds = {seed_of(), seed_of()}
    monkeypatch.setenv("KERNELGATE_SEED", "")
    assert len(seeds | {seed_of(), seed_of()}) == 4


def test_a_value_that_is_no_integer_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("KERNELGATE_SEED", "1.5")
    with pytest.raises(InputError, match=r"^KERNELGATE_SEED must be an integer, not '1\.5'$"):
        seed_of()
    assert seed_of(seed=0) == 0
