"""NaN in the rows of a cache that the reference does not use must not reach the output."""

import pytest
from paths import ROOT

import kernelgate

PAIR = ROOT / "tests/support/zoo/reported/flashinfer_942"
SPEC = """\
version: 1
reference: pool.py:reference
inputs:
  x: {shape: [batch, 24, 8], normal: {}}
  lengths: {shape: [batch], dtype: int32, randint: {low: 1, high: 20}}
jitter: {batch: 0.5}
cases:
  small: {sizes: {batch: 6}}
"""
POOL = """\
import torch
def kept(x, lengths):
    return (torch.arange(x.shape[1]) < lengths[:, None])[..., None]
def selected(x, lengths):
    return x.where(kept(x, lengths), 0).sum(1)
def multiplied(x, lengths):
    return (x * kept(x, lengths)).sum(1)
def reads_one_more(x, lengths):
    return selected(x, lengths) + 0 * x[torch.arange(len(x)), lengths.long()]
"""


@pytest.fixture(scope="module")
def session():
    with kernelgate.Session(device="cpu") as session:
        yield session


@pytest.fixture
def check(tmp_path, session):
    def run(candidate, reference="selected", domain=""):
        (tmp_path / "pool.py").write_text(f"{POOL}reference = {reference}\n")
        (tmp_path / "pool.yaml").write_text(f"{SPEC}domain: {{minus_inf: false, {domain}}}\n")
        record = session.check(tmp_path / "pool.yaml", f"{tmp_path}/pool.py:{candidate}", seed=1)
        probes = {one.name: one.status for one in record.results[0].cases[0].probes}
        return record.status, [one.code for one in record.findings], probes.get("unused_rows")

    return run


@pytest.mark.parametrize("seed", range(31, 37))
def test_a_paged_cache_that_leaks_its_free_slots_is_found_under_any_seed(session, seed):
    record = session.check(f"{PAIR}.yaml", f"{PAIR}.py:wrong", seed=seed)
    assert "nan" in [finding.code for finding in record.findings]


def test_a_kernel_that_leaves_the_rows_out_passes(check):
    assert check("selected", domain="nan: true") == ("passed", [], "passed")


def test_a_leak_is_a_warning_unless_the_domain_decides(check):
    assert check("reads_one_more") == ("passed", ["nan"], "incorrect")
    assert check("reads_one_more", domain="nan: true")[0] == "incorrect"
    assert check("reads_one_more", domain="nan: false") == ("passed", [], None)


def test_it_is_not_tried_if_the_reference_leaks_too(check):
    assert check("multiplied", "multiplied", "nan: true") == ("passed", [], "not_run")
