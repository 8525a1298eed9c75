"""`kernelgate batch` on a GPU."""

import json

from batches import WRONG, results, write_manifest

from benchmarks.small_candidates import write_candidates


def test_a_batch_builds_ahead_and_survives_a_candidate_that_causes_a_gpu_fault(
    tmp_path, kernelgate
):
    problem, right = write_candidates(tmp_path, 1)[0]
    edits = {
        "wild": ("y[i] = fmaxf", "y[i - (1L << 40)] = fmaxf"),
        "wrong": ("x[i] + w[i]", "x[i] - w[i]"),
        "broken": ("fmaxf", "undeclared"),
        "right": ("", ""),
    }
    with (tmp_path / "all.jsonl").open("w") as manifest:
        for name, (old, new) in edits.items():
            (tmp_path / f"{name}.py").write_text(right.read_text().replace(old, new))
            print(json.dumps({"problem": problem.name, "candidate": f"{name}.py"}), file=manifest)
    done = kernelgate("batch", "all.jsonl", "--device=cuda", "--require-kernel")
    lines = {line["id"]: line for line in results(tmp_path)}
    assert {name: (line["status"], line["faults"]) for name, line in lines.items()} == {
        "wild.py": ("crashed", []),
        "wrong.py": ("incorrect", []),
        "broken.py": ("compile_error", []),
        "right.py": ("passed", []),
    }, done.stderr
    result = lines["right.py"]["record"]["results"][0]
    assert [build["cached"] for build in result["builds"]] == [True]
    assert lines["right.py"]["speedup"] > 0
    assert done.returncode == 1


def test_what_lacked_a_gpu_runs_again_once_there_is_one(tmp_path, kernelgate):
    write_manifest(tmp_path, {"a": WRONG})
    for environment in ({"CUDA_VISIBLE_DEVICES": ""}, {}, {}):
        assert kernelgate("batch", "all.jsonl", **environment).returncode == 1
    assert [line["device"] for line in results(tmp_path)] == ["cpu", "cuda"]
