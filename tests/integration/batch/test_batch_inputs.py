"""`kernelgate batch` on source text, and on KernelBench's folder of generations."""

import json
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

from batches import PROBLEM, WRONG, results
from workbench import model

from kernelgate.cli.batch import batch
from kernelgate.session.options import Options


def run_batch(folder, name):
    """Runs it in this process, which has imported PyTorch already, and returns the score."""
    out, options = SimpleNamespace(), Options(device="cpu", profile=False)
    batch(out, folder / name, folder / "all.results.jsonl", options, None)
    return json.loads(out.json_text)


def test_source_text_has_places_commands_and_results_that_last(tmp_path, kernelgate):
    texts = [WRONG, "import torch\ndef ("]
    lines = ({"problem_source": PROBLEM, "candidate_source": text} for text in texts)
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert run_batch(tmp_path, "all.jsonl")["evaluated"] == 2
    shutil.rmtree(tmp_path / "all.results.sources")

    total = run_batch(tmp_path, "all.jsonl")
    assert (total["evaluated"], total["judged"], total["problems"]) == (0, 2, 1)
    wrong, broken = (
        next(one for one in line["findings"] if one["severity"] == "error")
        for line in results(tmp_path)
    )
    assert ((tmp_path / broken["file"]).read_text(), broken["line"]) == (texts[1], 2)
    replayed = kernelgate(*shlex.split(wrong["reproduce"])[1:], "--json=-")
    assert wrong["code"] in [one["code"] for one in json.loads(replayed.stdout)["findings"]]


def test_a_folder_of_generations_is_scored_by_problem(tmp_path, capsys):
    files = {
        "KernelBench/level1/1_Scale.py": PROBLEM,
        "KernelBench/level1/2_Never_generated.py": PROBLEM,
        "runs/a/level_1_problem_1_sample_0_kernel.py": "def (",
        "runs/a/level_1_problem_1_sample_1_kernel.py": model(),
    }
    for name, text in files.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    total, printed = run_batch(tmp_path, "runs/a"), capsys.readouterr().out
    rows = [row.split() for row in printed.splitlines()]
    assert (total["problems"], total["best_fast_p"]["0"]) == (2, 0.5)
    assert total["pass_at_k"] == {"1": 0.25, "2": 0.5}
    assert rows[rows.index(["pass@1", "pass@2"]) + 1] == ["25.0%", "50.0%"]
    assert ["compile", "error", "import_error", total["failures"][0]["example"], "1"] in rows
    assert "2 of 4 samples have no file" in printed


def test_folders_that_differ_after_a_dot_get_their_own_results(tmp_path, in_process, monkeypatch):
    named = []
    monkeypatch.setattr("kernelgate.cli.batch.batch", lambda *given: named.append(given[2].name))
    for name in ("run_0.5", "run_0.7"):
        (folder := tmp_path / name).mkdir()
        in_process("batch", folder, "--device=cpu")
    assert named == ["run_0.5.results.jsonl", "run_0.7.results.jsonl"]
