"""Reports that compute-sanitizer wrote on an H200, for the faults in data/sanitizer/faults.cu."""

import pytest
from paths import DATA

from kernelgate.correctness.sanitizer import read_report, sanitize
from kernelgate.record import Status, Verdict, VerdictError, overall

LOGS = DATA / "sanitizer"


@pytest.mark.parametrize(
    ("tool", "expected", "words"),
    [
        ("memcheck", [("error", 4)], "Invalid __global__ read of size 4 bytes"),
        ("racecheck", [("error", 10), ("warning", 12)], "faults.cu:11"),
        ("initcheck", [("warning", 4)], "Uninitialized"),
        ("synccheck", [("error", 16)], "Barrier error"),
    ],
)
def test_each_faulty_line_of_the_users_source_is_one_finding(tool, expected, words):
    findings = read_report(tool, (LOGS / f"{tool}.log").read_text(), LOGS / "model.py")
    assert [(finding.severity, finding.line) for finding in findings] == expected
    assert {(f.code, f.file) for f in findings} == {(tool, str(LOGS / "faults.cu"))}
    assert words in findings[0].message


def test_a_race_in_a_library_without_source_lines_is_only_a_warning():
    report = (LOGS / "racecheck.log").read_text().replace(" in faults.cu:", " ")
    findings = read_report("racecheck", report, LOGS / "model.py")
    assert [(finding.severity, finding.file) for finding in findings] == [("warning", None)]


def test_a_clean_report_has_no_finding():
    report = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
    assert read_report("memcheck", report, LOGS / "model.py") == ()


def test_a_warning_hides_no_error_on_the_same_line():
    lines = (LOGS / "racecheck.log").read_text().replace(":12", ":10").splitlines()
    findings = read_report("racecheck", "\n".join(lines[4:7] + lines[1:4]), LOGS / "model.py")
    assert (findings[0].severity, findings[0].line) == ("error", 10)


def test_a_tool_that_does_not_finish_keeps_the_run_from_passing(monkeypatch):
    def start(command, environment):
        raise VerdictError.of(Status.TIMEOUT, "sanitize_timeout", "it took too long")

    monkeypatch.setattr(
        "kernelgate.correctness.sanitizer.find_sanitizer", lambda: "compute-sanitizer"
    )
    verdict = overall([Verdict(), sanitize("racecheck", start, [], LOGS / "model.py")])
    assert (verdict.status, verdict.findings[0].code) == ("not_run", "not_sanitized")
