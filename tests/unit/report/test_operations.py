"""Useful operations, in the terminal's table and on the site."""

import re

import pytest
from paths import ROOT
from sites import real, site, spec_page

from kernelgate.record import Record
from kernelgate.report.profile import profile_tables


def padded(reference_operations=2e9, kernel_bytes=1e6, **benchmark):
    """The kernel executes 4e9 operations in 100 µs, which is 80% of a peak of 50 TFLOP/s."""
    document = real("h100_eval_record")
    (own,) = document["results"][0]["benchmarks"]
    own |= {"summary": "It is bound by arithmetic: it does 40 of 50 TFLOP/s."} | benchmark
    own["timings"][0]["median_us"] = 100
    kernel, reference = (profile["roofline"] for profile in own["profiles"])
    kernel |= {"operations": 4e9, "bytes": kernel_bytes, "share_of_roof": 0.8, "bound": "compute"}
    kernel |= {"peak_tflops": 50, "peak_gb_per_s": 1000}
    reference["operations"] = reference_operations
    return document


def table(document):
    return " ".join(" ".join(profile_tables(Record.model_validate(document))).split())


@pytest.mark.parametrize(
    ("given", "useful", "share"),
    [
        ({}, "2e+09", 40),
        ({"work_operations": 1e9}, "1e+09", 20),
        ({"work_operations": 1e9, "kernel_bytes": 3e7}, "1e+09", 30),
        ({"reference_operations": 9e9}, "4e+09", 80),
        ({"reference_operations": None}, "4e+09", 80),
    ],
    ids=["the reference's count", "the spec's work", "the bytes", "its own count", "one count"],
)
def test_padding_does_not_count_towards_the_roof(tmp_path, given, useful, share):
    said = table(padded(**given))
    assert f"share of the roof {share}.0%" in said
    assert f"useful operations {useful} {useful} counted operations 4e+09" in said
    assert ("are useful" in said) == (share != 80)
    assert f"<span>{share}%</span><small>roof" in site(tmp_path, [padded(**given)]).read_text()


def test_a_rate_in_the_summary_is_followed_by_its_useful_part(tmp_path):
    said = "it does 40 of 50 TFLOP/s. Only 20 TFLOP/s are useful"
    assert said in table(padded())
    assert said in spec_page(site(tmp_path, [padded()]), "dirichlet_problem").read_text()


def test_a_stored_summary_is_shown_with_todays_unit():
    assert table(padded(summary="No kernel runs for 10 us.")).endswith("runs for 10 µs.")


def test_no_message_or_page_of_the_manual_writes_us_for_microseconds():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("docs/*.md"), ROOT / "README.md"]
    unit = re.compile(r'(?:[\d}] |(?:kernel|host|base|head|median) |")us[\s".,:]|\u03bcs')
    assert [path.name for path in files if unit.search(path.read_text())] == []
