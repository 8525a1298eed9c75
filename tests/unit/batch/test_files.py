"""The manifest, the results file and the score of a batch."""

import json

import pytest
from batches import WRONG, write_manifest

from kernelgate.batch.job import Job, Line
from kernelgate.batch.manifest import read_manifest
from kernelgate.batch.results import open_results
from kernelgate.batch.score import score
from kernelgate.errors import InputError
from kernelgate.record import Finding
from kernelgate.session.options import Options

GOOD = '{"problem": "a_problem.py", "candidate": "a.py"}'


def line(status="passed", speedup=None, code=None, name="a", key="", device="cpu"):
    findings = (Finding(code=code, message=code),) if code else ()
    fields = {"id": name, "key": key, "problem": "", "candidate": "", "device": device}
    return Line(status=status, speedup=speedup, findings=findings, **fields)


def test_fast_p_is_a_share_of_those_that_have_a_verdict():
    lines = [line(speedup=1), line(speedup=1.6), line(), line("incorrect")]
    total = score([*lines, line("not_run", code="machine_fault")], 5, 1)
    assert total.fast_p == {"0": 0.75, "0.5": 0.5, "0.8": 0.5, "1": 0.25, "1.5": 0.25, "2": 0}
    assert [finding.code for finding in total.findings] == ["machine_fault", "not_timed"]
    assert [one.exit_code for one in (total, score(lines, 0, 0), score(lines[:3], 0, 0))] == [
        3,
        1,
        0,
    ]
    assert score([line("not_run", code="needs_gpu")], 1, 1).fast_p == {}


def test_a_constant_answer_counts_only_in_fast_0_and_the_score_says_so():
    total = score([line(code="constant_answer"), line(speedup=3)], 2, 1)
    assert (total.fast_p["0"], total.fast_p["0.5"], total.exit_code) == (1, 0.5, 0)
    assert [finding.code for finding in total.findings] == ["constant_answer"]


def test_a_result_no_longer_counts_once_its_files_or_options_change(tmp_path):
    write_manifest(tmp_path, {"a": WRONG})
    (entry,) = read_manifest(tmp_path / "all.jsonl")

    def key(dtype=None, seed=None):
        return Job(entry, Options(dtype=dtype, profile=False, seed=seed)).key()

    keys = [key(), key("float16")]
    assert key(seed=1) == keys[0]
    for path in (entry.candidate, entry.problem):
        path.write_text("edited")
        keys.append(key())
    assert len(set(keys)) == 4


@pytest.mark.parametrize("text", [GOOD, f"{GOOD}\n", "notes", '{"status": "cut"\n{"status":'])
def test_a_file_that_holds_something_else_is_left_as_it_is(tmp_path, text):
    (path := tmp_path / "out").write_text(text)
    with pytest.raises(InputError, match="out:1: this is not a result"), open_results(path):
        pass
    assert path.read_text() == text


def test_results_go_on_after_an_editor_has_saved_them_and_have_one_writer(tmp_path):
    path = tmp_path / "out"
    path.write_text(
        f"{line().model_dump_json()}\r\n\r\n{line('crashed').model_dump_json()}", "utf-8-sig"
    )
    with open_results(path) as opened:
        opened.add(line(name="b"))
        with pytest.raises(InputError, match="another batch"), open_results(path):
            pass
    with open_results(path) as opened:
        assert {name: one.status for name, one in opened.latest.items()} == {
            "a": "crashed",
            "b": "passed",
        }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n# none\n", ": it names no candidate"),
        (f"[\n{GOOD}\n]", ":1: each line must be one object"),
        (f"\n{GOOD[:-1]}", ":2: not JSON at column 48"),
        (f"{GOOD}\n{GOOD}", ":2: line 1 has the id 'a.py' too"),
        ('{"problem": "a_problem.py"}', ":1: the key `candidate` is missing"),
        (GOOD.replace("candidate", "candidat"), "did you mean `candidate`"),
        (GOOD.replace("candidate", "problem"), "duplicate key `problem`"),
        (GOOD.replace("a.py", "b.py"), ":1: b.py: no such file"),
        (GOOD.replace("a_problem.py", "matmull"), "did you mean `matmul`"),
        (GOOD.replace('"a.py"', '["a.py"]'), "`candidate` must be a line of text"),
        (GOOD.replace("a.py", r"a\ud800.py"), "`candidate` must be a line of text"),
        (GOOD.replace("}", ', "dtype": "int8"}'), "dtype must be float64"),
        ('{"id":' + "[" * 9000, ":1: n"),
        ("{" + "x" * 20_000, "at most 16384 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_manifest_is_refused_with_its_line(tmp_path, text, said):
    write_manifest(tmp_path, {"a": WRONG})
    (tmp_path / "all.jsonl").write_text(text)
    with pytest.raises(InputError, match=r"all\.jsonl") as refused:
        read_manifest(tmp_path / "all.jsonl")
    assert said in str(refused.value)


def test_an_id_may_be_any_line_of_text(tmp_path):
    write_manifest(tmp_path, {"a": WRONG})
    name = "caf\u00e9 \U0001f468\u200d\U0001f527 [red]"
    (tmp_path / "all.jsonl").write_text(json.dumps(json.loads(GOOD) | {"id": name}))
    assert [entry.id for entry in read_manifest(tmp_path / "all.jsonl")] == [name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_reads_however_it_was_saved(tmp_path, encoding):
    write_manifest(tmp_path, {"a": WRONG})
    second = r'{"id": 7, "problem": "mean", "candidate": ".\\a.py", "dtype": "bf16"}'
    (tmp_path / "all.jsonl").write_text(f"  {GOOD}\r\n\r\n{second}", encoding)
    entries = read_manifest(tmp_path / "all.jsonl")
    assert [(one.id, one.problem.name, one.candidate, one.dtype) for one in entries] == [
        ("a.py", "a_problem.py", tmp_path / "a.py", None),
        ("7", "mean.yaml", tmp_path / "a.py", "bfloat16"),
    ]
