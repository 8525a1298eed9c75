"""Verdicts on speed, from commands that time a real candidate."""

import json

from workbench import SPEC, model, write_spec

from kernelgate.record import Record

ON_CPU = SPEC + "device: cpu\n"
SLOW = model("time.sleep(0.005)\nreturn x * self.weight")


def test_eval_on_a_cpu_says_that_it_is_slower_and_why_the_rest_is_null(tmp_path, in_process):
    write_spec(tmp_path, ON_CPU, candidate=SLOW)
    done = in_process("eval", "scale.yaml", "candidate.py", "--json", "record.json")
    (benchmark,) = json.loads((tmp_path / "record.json").read_text())["results"][0]["benchmarks"]
    assert (done.returncode, "slower than its reference" in done.stdout.splitlines()[0]) == (
        0,
        True,
    )
    assert benchmark["timings"][0]["min_us"] >= 5000
    for part in (benchmark, *benchmark["profiles"]):
        nulls = {name for name, value in part.items() if value is None}
        assert {one["figure"] for one in part["missing"]} == nulls != set()


def test_a_floor_fails_the_candidate_alone_and_its_profile_is_still_taken(tmp_path, kernelgate):
    write_spec(tmp_path / "specs", ON_CPU + "min_speedup: 0.9x\n", candidate=SLOW)
    done = kernelgate("run", "--suite", "nightly", "--json", "-")
    record = Record.model_validate_json(done.stdout)
    assert (done.returncode, record.status, record.findings[0].code) == (1, "rejected", "too_slow")
    assert "1 failed, 4 passed" in done.stderr
    assert record.results[0].benchmarks[0].summary in done.stderr
