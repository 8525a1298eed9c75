"""`compare` on files from a real pytest run, in any locale, and with extreme numbers."""

import json
import re
import subprocess
import sys

import pytest
from nightly_runs import write
from saved_files import (
    EVAL,
    codes,
    compare_fixture,  # noqa: F401
    foreign,
    verdicts,
    with_stats,
)


def test_files_that_pytest_benchmark_has_just_saved_are_read(compare, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    (tmp_path / "test_it.py").write_text("def test_sum(benchmark): benchmark(sum, range(9))")
    options = ["--benchmark-json=it.json", "--benchmark-max-time=0.01"]
    subprocess.run([sys.executable, "-m", "pytest", *options], check=True, capture_output=True)
    saved = (tmp_path / "it.json").read_text()
    said = compare(saved.encode(), saved.replace("\n", "\r\n").encode("utf-16"))[1]
    assert [(one["name"], one["ratio"]) for one in said["benchmarks"]] == [
        ("test_it.py::test_sum", 1)
    ]


def test_any_name_is_printed_in_any_locale(tmp_path, kernelgate):
    write(tmp_path / "a.json", foreign({"größe": 1}))
    done = kernelgate("compare", "a.json", "a.json", "--json=-", PYTHONIOENCODING="ascii")
    assert (done.returncode, verdicts(json.loads(done.stdout))) == (0, {"größe": "same"})


EXTREMES = ["NaN", "-Infinity", "1e308", "-1e308", "5e-324", "0", "-1", "9" * 400, '"inf"', "[]"]


@pytest.mark.parametrize("extreme", EXTREMES, ids=lambda text: text[:9])
def test_no_number_in_a_file_makes_kernelgate_itself_fail(compare, extreme):
    result = EVAL["results"][0] | {"benchmarks": EVAL["results"][0]["benchmarks"][:1], "cases": []}
    files = {
        "median_us mean_us std_us min_us count peak_bytes": EVAL | {"results": [result]},
        "median mean stddev min iqr rounds": with_stats(foreign({"a": 1}), mean=1, stddev=1, min=1),
    }
    for keys, document in files.items():
        for key in keys.split():
            text, count = re.subn(rf'("{key}": )[^,}}]+', rf"\g<1>{extreme}", json.dumps(document))
            assert count
            for base, head in ((document, text.encode()), (text.encode(), document)):
                assert "machine_fault" not in codes(compare(base, head)[1]), key
