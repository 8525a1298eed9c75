"""`github annotate`, `github issue` and `github comment`."""

import json
import os
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import mock_github
import nightly_runs
import pytest
import split_nights
from markdown_it import MarkdownIt
from paths import DATA, ROOT
from repository import Git
from typer.testing import CliRunner

from kernelgate.cli import app
from kernelgate.github import api, install
from kernelgate.text import harmless

ODD = "50%0A\r\n::stop-commands::x\n##[error]y `` ` @team #1 <b>|\\| ![](z) \x1b[2J\u2028é"
GREEN = {"status": "passed", "findings": []}


@pytest.fixture(autouse=True)
def _in_a_job(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    monkeypatch.setattr(api, "_PAUSES_S", (0, 0))
    monkeypatch.chdir(tmp_path)
    names = ["specs/op.yaml", "specs/op-wide.yaml", "kernels/op/model.py", "kernels/op/a,b:c.cu"]
    Git(tmp_path).write(dict.fromkeys(names, ""))


@pytest.fixture
def github(monkeypatch):
    with mock_github.serving() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def run(*words, code=0):
    done = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def files(documents):
    """Writes each document to a file and yields its path. For None, the file is missing."""
    for index, document in enumerate(documents):
        path = Path(f"{index}.json")
        path.unlink(missing_ok=True) if document is None else nightly_runs.write(path, document)
        yield path


def commands_in(output):
    """Parses workflow commands as GitHub's runner does. Any other line fails the test."""
    found = []
    for line in re.split(r"\r\n?|\n", output.removesuffix("\n")) if output else ():
        kind, listed, message = re.fullmatch(r"::(error|warning|notice) (.*?)::(.*)", line).groups()
        pairs = (pair.split("=", 1) for pair in listed.split(","))
        found.append({k: unquote(v) for k, v in pairs} | {"kind": kind, "said": unquote(message)})
    return found


def annotate(*documents):
    return commands_in(run("github", "annotate", *files(documents)))


def issue(*documents, code=0):
    return run("github", "issue", *files(documents), code=code)


def summary():
    return Path("summary.md").read_text()


def outside_code(markdown):
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    return re.sub(r"<code>.*?</code>", "", page)


def finding(message="wrong", **more):
    return {"code": "mismatch", "message": message, **more}


def result(*findings, spec="op", candidate="kernels/op/model.py", status="incorrect"):
    about = {"spec": spec, "candidate": candidate, "device": "cuda"}
    return about | {"status": status, "findings": [*findings]}


def record(*results, status="incorrect"):
    findings = [one for result in results for one in result["findings"]]
    return nightly_runs.record(0, {}) | {
        "status": status,
        "findings": findings,
        "results": [*results],
    }


RED = record(result(finding()))


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("kernels/op/a,b:c.cu", ("kernels/op/a,b:c.cu", "7")),
        ("{root}/specs/../kernels/op/model.py", ("kernels/op/model.py", "7")),
        ("/checkout/kernels/op/a,b:c.cu", ("kernels/op/a,b:c.cu", "7")),
        (__file__, ("kernels/op/model.py", "1")),
        ("a\0b" * 2000, ("kernels/op/model.py", "1")),
        (None, ("kernels/op/model.py", "1")),
    ],
    ids=["relative", "absolute", "from a container", "outside", "no name", "none"],
)
def test_a_finding_lands_on_its_line_or_else_on_its_candidate(tmp_path, file, place):
    file = file and file.format(root=tmp_path)
    (shown,) = annotate(record(result(finding(file=file, line=7, case="small", reproduce="again"))))
    assert (shown["kind"], shown["file"], shown["line"]) == ("error", *place)
    assert shown["title"] == "kernelgate: mismatch in op small"
    assert shown["said"].endswith("\nReproduce with: again")
    assert (f"{__file__}:7" in shown["said"]) == (file == __file__)


def test_paths_are_relative_to_the_repository_from_a_folder_inside_it(monkeypatch):
    monkeypatch.chdir("kernels")
    (shown,) = annotate(record(result(finding(), candidate="op/model.py")))
    assert shown["file"] == "kernels/op/model.py"


def test_a_candidate_outside_the_repository_leaves_the_finding_on_the_spec():
    assert annotate(record(result(finding(), candidate=__file__)))[0]["file"] == "specs/op.yaml"


def test_a_finding_lands_on_a_spec_in_a_subfolder(tmp_path):
    (tmp_path / "specs/norms").mkdir()
    (tmp_path / "specs/norms/rms.yaml").write_text("reference: rms.py")
    (shown,) = annotate(record(result(finding(), spec="rms", candidate="gone.py")))
    assert shown["file"] == "specs/norms/rms.yaml"


def test_a_history_with_an_unreadable_run_keeps_the_issue_open(github):
    paths = [
        nightly_runs.add(Path("history"), nightly_runs.record(n, {"a": 100})) for n in range(2)
    ]
    paths[1].write_bytes(paths[1].read_bytes()[:-50])
    run("history", "check", "--history=history", "--json=h.json", code=3)
    run("github", "issue", "h.json")
    assert [(one["state"], paths[1].name in one["body"]) for one in github.issues] == [
        ("open", True)
    ]


def test_a_comparison_lands_on_the_spec_or_on_the_candidate_that_a_record_names():
    for name, time_us in (("base", 100), ("head", 150)):
        night = nightly_runs.record(0, {"small": time_us, "wide-large": time_us})
        nightly_runs.write(Path(f"{name}.json"), night)
    run("compare", "base.json", "head.json", "--json=c.json", "--markdown=c.md", code=1)
    comparison = json.loads(Path("c.json").read_text())
    errors = [one["file"] for one in annotate(comparison) if one["kind"] == "error"]
    assert errors == ["specs/op.yaml", "specs/op-wide.yaml"]
    assert summary().strip() == Path("c.md").read_text().strip()
    passed = record(result(status="passed"), status="passed")
    assert annotate(passed, comparison)[0]["file"] == "kernels/op/model.py"


def test_a_stored_run_and_its_history_give_the_speed_table_and_the_regression():
    run(
        "history",
        "check",
        "--no-retime",
        "--history",
        DATA / "history",
        "--json=h",
        code=1,
    )
    (shown,) = commands_in(run("github", "annotate", DATA / "h100_record.json", "h"))
    assert shown["said"].startswith("log_softmax-fp32_tall stepped by +3")
    assert summary().startswith("## kernelgate history check: rejected")
    assert "| 4194304x16x3 | 93.8 | 9992.5 | 614.8 | 106.50x | 6.55x | 94.1% |" in summary()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        ("", "the file is empty"),
        ('{"status":\n', "2: not JSON"),
        ("{}", "not a result"),
        ("[]", "not a result"),
        ('{"status": "fine", "findings": []}', "status: Input should be"),
        (json.dumps(RED | {"version": 2}), "Upgrade it"),
    ],
)
def test_a_missing_or_damaged_file_is_not_run_and_hides_no_other(content, cause):
    if content is not None:
        Path("lost.json").write_text(content)
    lost, other = commands_in(run("github", "annotate", "lost.json", *files([RED])))
    assert (lost["kind"], other["said"]) == ("error", "wrong")
    assert re.match(f"lost.json:.*{cause}", lost["said"])
    assert "## `lost.json`: not run" in summary()


def test_a_command_that_could_not_start_is_shown_with_its_cause():
    run("history", "check", "--json=h.json", code=2)
    (shown,) = commands_in(run("github", "annotate", "h.json"))
    assert (shown["title"], "holds no run" in shown["said"]) == ("kernelgate: bad_input", True)


def test_a_first_spec_with_nothing_to_compare_is_only_a_warning():
    Path("first.json").write_text(
        json.dumps({"status": "not_run", "findings": [finding("none", code="nothing_in_common")]})
    )
    assert [one["kind"] for one in commands_in(run("github", "annotate", "first.json"))] == [
        "warning"
    ]


def test_the_summary_does_not_show_nothing_to_compare_as_a_failure():
    first = {"status": "not_run", "findings": [finding("none", code="nothing_in_common")]}
    annotate(GREEN, first, None)
    assert re.findall("^## (.*)", summary(), re.MULTILINE) == [
        "`2.json`: not run",
        "`1.json`: nothing to compare",
        "`0.json`: passed",
    ]
    assert "- warning `[nothing_in_common] none`" in summary()


def test_a_users_text_stays_text(github):
    odd = finding(ODD, code=ODD, case=ODD, file=ODD, reproduce=ODD)
    timings = [{"contender": name, "reason": ODD} for name in ("candidate", ODD)]
    benchmark = {"case": ODD, "direction": "forward", "sizes": {ODD: 1}, "timings": timings}
    document = record(result(odd, spec=ODD, candidate=ODD) | {"benchmarks": [benchmark]})
    document["commit"] = {"id": "@team <b>", "subject": ODD}
    (shown,) = annotate(document)
    assert shown.keys() == {"kind", "title", "said"}
    assert harmless(ODD) in shown["said"]
    issue(document)
    for text in (summary(), github.issues[0]["body"]):
        assert not re.search("@team|#1|<b>|<img|stop-commands", outside_code(text))


def test_one_kernels_many_findings_hide_no_other_kernels():
    many = [finding(str(n), severity=kind) for n in range(30) for kind in ("error", "warning")]
    shown = annotate(record(result(*many), result(finding("last"), spec="op-wide", candidate="")))
    assert [one["kind"] for one in shown] == ["error"] * 10 + ["warning"] * 10 + ["notice"]
    assert (shown[1]["said"], shown[-1]["said"][-8:]) == ("last", "41 more.")


@pytest.mark.parametrize("left_bytes", [0, 10, 5000, 1 << 20])
def test_the_summary_is_added_to_and_stays_within_its_limit(left_bytes):
    before = "x" * ((1 << 20) - left_bytes)
    Path("summary.md").write_text(before)
    long = record(result(*(finding(f"{n} @team {'😀' * 990}") for n in range(100))))
    annotate(long, long, long, None)
    assert summary().startswith(before)
    assert len(summary().encode()) <= 1 << 20
    added = summary().removeprefix(before)
    assert (
        ("`3.json`: not run" in added) == ("The JSON has the rest." in added) == (left_bytes > 10)
    )
    assert "@team" not in outside_code(added)


def test_a_summary_that_cannot_be_written_is_a_fault_of_the_machine():
    Path("summary.md").mkdir()
    assert "GITHUB_STEP_SUMMARY" in run("github", "annotate", *files([RED]), code=3)


def test_the_issue_is_opened_updated_closed_and_reopened(github, monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://hub.invalid")
    monkeypatch.setenv("GITHUB_RUN_ID", "42")
    assert "no issue is open" in issue(GREEN)
    assert "opened #1" in issue(GREEN, RED)
    assert "updated #1" in issue(record(result(finding("still"))))
    (one,) = github.issues
    assert (one["state"], "still" in one["body"], "wrong" in one["body"]) == ("open", True, False)
    assert "(https://hub.invalid/team/kernels/actions/runs/42) is red" in one["body"]
    assert "closed #1" in issue(GREEN, GREEN)
    closed = dict(one)
    issue(GREEN)
    assert (one, one["state"]) == (closed, "closed")
    assert "reopened #1" in issue(RED)
    assert [one["state"] for one in github.issues] == ["open"]


@pytest.mark.parametrize(
    "night",
    [
        None,
        {},
        {"status": "not_run", "findings": [finding("no GPU")]},
        record(result(status="passed"), result(spec="other", status="not_run"), status="passed"),
        record(
            result(status="passed") | {"cases": [{"name": "a", "status": "not_run"}]},
            status="passed",
        ),
    ],
    ids=["missing", "damaged", "not started", "a kernel skipped", "a case skipped"],
)
def test_a_night_without_a_whole_result_is_red(github, night):
    issue(GREEN, night)
    assert [one["state"] for one in github.issues] == ["open"]


def test_the_issue_is_found_without_its_label_on_a_later_page_and_copies_are_left_alone(github):
    github.keeps_labels = False
    issue(RED)
    body = github.issues[0]["body"]
    others = [github.add() for _ in range(150)]
    others += [github.add(body=body, user={"type": "User"}), github.add(body=body, pull_request={})]
    assert "closed #1" in issue(GREEN)
    assert [one["state"] for one in github.issues] == ["closed", *["open"] * len(others)]


def test_of_two_issues_from_runs_at_once_the_first_is_kept(github):
    issue(RED)
    github.add(body=github.issues[0]["body"], labels=["kernelgate"])
    issue(RED)
    assert [one["state"] for one in github.issues] == ["open", "closed"]


def test_a_request_that_failed_after_opening_the_issue_opens_no_second(github):
    github.faults = {"GET": [503], "POST": [502]}
    assert "updated #1" in issue(RED)
    assert len(github.issues) == 1


def test_a_long_result_fits_in_the_issue(github):
    issue(record(result(*(finding(f"{n} {'x' * 990}") for n in range(100)))))
    assert github.issues[0]["body"].strip().endswith("The JSON has the rest.")


@pytest.mark.parametrize(
    ("status", "tries", "said"),
    [
        (403, 1, "issues: write"),
        (500, 3, "500 A fault"),
        (301, 1, "301"),
        (200, 1, "not from GitHub"),
    ],
)
def test_a_refusal_exits_3_and_is_not_followed_elsewhere(github, status, tries, said):
    github.faults = {"GET": [status] * 9}
    output = issue(RED, code=3)
    assert (said in output, mock_github.TOKEN in output) == (True, False)
    assert github.requests == [("GET", mock_github.ISSUES)] * tries


@pytest.mark.parametrize("name", ["GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN"])
@pytest.mark.parametrize("value", ["", "two words"])
def test_the_issue_has_no_default_for_its_settings(github, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert f"set {name} to" in issue(RED, code=2)
    assert github.requests == []


NOW_S = 1_000_000
SPENT = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(NOW_S + 99)}


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=asked.append, time=lambda: NOW_S))
    return asked


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize(
    ("message", "headers", "wait_s"),
    [
        ("Slow down", {"Retry-After": "17", **SPENT}, 17),
        ("Slow down", SPENT, 100),
        ("You have exceeded a secondary rate limit", {"Retry-After": "soon"}, 60),
    ],
)
def test_a_rate_limit_is_waited_for(github, waits, status, message, headers, wait_s):
    github.faults = {"GET": [(status, message, headers)]}
    assert ("opened #1" in issue(RED), waits) == (True, [wait_s])


def test_a_long_rate_limit_is_named_and_not_taken_for_a_missing_permission(github, waits):
    github.faults = {"GET": [(403, "Slow down", {"Retry-After": "3000"})]}
    output = issue(RED, code=3)
    assert ("rate limit ends in 3000 s" in output, "issues: write" in output) == (True, False)
    assert waits == []


@pytest.fixture
def comment(github, monkeypatch):
    github.heads[5] = "abc123"
    Path("event.json").write_text('{"pull_request": {"number": 5, "head": {"sha": "abc123"}}}')
    monkeypatch.setenv("GITHUB_EVENT_PATH", "event.json")
    return lambda *documents, code=0: run("github", "comment", *files(documents), code=code)


def test_one_comment_is_updated_in_place_and_copies_are_left_alone(github, comment):
    assert "commented on #5" in comment(RED)
    body = github.comments.pop()["body"]
    others = [github.add_comment(5, body=body, user={"type": "User"}) for _ in range(120)]
    github.faults = {"POST": [502]}  # after the comment was made
    assert "updated" in comment(RED, None)
    assert "no_result" in github.comments[-1]["body"]
    assert "updated" in comment(GREEN)
    *kept, ours = github.comments
    assert [one["body"] for one in kept] == [body] * len(others)
    assert ("checked abc123" in ours["body"], "wrong" in ours["body"]) == (True, False)


def test_a_users_text_stays_text_in_the_comment(github, comment):
    comment(record(result(finding(ODD, reproduce=ODD), spec=ODD)))
    assert not re.search("@team|#1|<b>|<img", outside_code(github.comments[0]["body"]))


def test_a_token_that_cannot_write_is_no_failure_but_an_outage_is(github, comment, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", mock_github.token())
    assert re.search("not posted.*pull-requests: write", comment(RED))
    github.faults = {"GET": [500] * 3}
    comment(RED, code=3)
    assert github.comments == []


def test_an_older_commits_run_does_not_replace_the_comment(github, comment):
    github.heads[5] = "def456"
    assert ("has a newer commit" in comment(GREEN), github.comments) == (True, [])


def test_a_comment_needs_a_pull_request(comment, monkeypatch):
    Path("event.json").write_text('{"schedule": "0 0 * * *"}')
    assert "event.json: it is not the event of a pull request" in comment(RED, code=2)
    monkeypatch.delenv("GITHUB_EVENT_PATH")
    assert "set GITHUB_EVENT_PATH" in comment(RED, code=2)


def test_the_summary_names_the_specs_of_each_finding():
    annotate(record(result(finding("both"), finding("one")), result(finding("both"), spec="b")))
    assert "**error** in `op, b`: `[mismatch] both`" in summary()
    assert "**error** in `op`: `[mismatch] one`" in summary()


OPS = """\
import torch
def other(): ...
@torch.compile
def norm(x): ...
class Norm(torch.autograd.Function):
    def backward(): ...
    def forward(): ...
if torch.cuda.is_available():
    fast = torch.compile(norm)
class ModelNew(Norm): ...
"""


@pytest.mark.parametrize(
    ("candidate", "line"),
    [
        ("src/lib/ops.py:norm", 4),
        ("/checkout/src/lib/ops.py:Norm.apply", 7),
        ("src/lib/ops.py", 10),
        ("lib.ops:fast", 9),
        ("lib:renamed", 4),
        ("lib:ops.norm", 4),
        ("lib.everything:other", 2),
        ("lib.ops:made_at_run_time", 1),
    ],
)
def test_a_functions_failure_lands_on_its_definition(tmp_path, candidate, line):
    sources = {
        "src/lib/ops.py": OPS,
        "src/lib/__init__.py": "from .ops import norm as renamed",
        "src/lib/everything.py": "from lib.ops import *\nfrom .everything import *",
        "a/__init__.py": "",
        "a/lib/ops.py": OPS,
    }
    Git(tmp_path).write(sources)
    (shown,) = annotate(record(result(finding(), candidate=candidate)))
    assert (shown["file"], shown["line"]) == ("src/lib/ops.py", str(line))


def test_a_function_of_another_package_leaves_the_finding_on_the_spec():
    assert annotate(record(result(finding(), candidate="torch:topk")))[0]["file"] == "specs/op.yaml"


def test_a_hosted_job_installs_every_dependency_but_pytorch():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert sorted([*install.requirements(), "torch>=2.11"]) == sorted(listed)


def test_a_night_of_two_gpu_models_names_both():
    parts = split_nights.part(1, gpu="H100"), split_nights.part(2, gpu="H200")
    annotate(split_nights.merge(*parts)[1])
    assert "Seed 1 and 2, on `H100` and `H200`" in summary()


def test_a_long_time_has_no_exponent():
    for name, time_us in (("base", 12_000), ("head", 24_000)):
        nightly_runs.write(Path(f"{name}.json"), nightly_runs.record(0, {"small": time_us}))
    assert re.search(r" 1\d{4} to 2\d{4} µs", run("compare", "base.json", "head.json", code=1))


def test_an_old_night_that_is_run_again_leaves_the_issue_alone(github, monkeypatch):
    def night(run_id, document):
        monkeypatch.setenv("GITHUB_RUN_ID", str(run_id))
        issue(document)
        return github.issues[0]["state"]

    states = [night(*one) for one in [(10, RED), (9, GREEN), (10, GREEN), (9, RED), (11, RED)]]
    assert states == ["open", "open", "closed", "closed", "open"]


def test_the_summary_says_how_to_get_a_find_that_its_command_replays():
    plain, found = (finding(name, reproduce=f"k --trial {name} -v") for name in ("0", "ab12.find"))
    annotate(record(result(plain, found)))
    hinted = [line for line in summary().splitlines() if "history restore" in line]
    assert ["ab12.find" in line for line in hinted] == [True]
