"""`kernelgate compare` on a GPU."""

import json

from repository import Git
from workbench import SPEC, model, write_spec


def test_a_needless_copy_is_more_memory_and_more_launches(tmp_path, kernelgate):
    git, spec = Git(tmp_path), SPEC.replace("batch: 16", "batch: 4096") + "trials: 1\n"
    write_spec(tmp_path / "specs", spec)
    git.commit()
    git.commit({"specs/candidate.py": model("return (x * 1) * self.weight")})
    done = kernelgate("compare", "HEAD~", "HEAD", "--device=cuda", "--threshold=900", "--json=-")
    errors = {f["code"] for f in json.loads(done.stdout)["findings"] if f["severity"] == "error"}
    assert (done.returncode, errors) == (1, {"more_memory", "more_launches"})


def test_every_fourth_call_being_slow_is_a_slowdown(tmp_path, kernelgate):
    git, step = Git(tmp_path), "torch.cuda._sleep(0 if next(CALLS) % 4 else {})\n"
    counting, scale = "import itertools; CALLS = itertools.count()", "return x * self.weight"
    base, head = (model(step.format(cycles) + scale, top=counting) for cycles in (0, 200_000))
    write_spec(tmp_path / "specs", SPEC + "trials: 1\n", candidate=base)
    git.commit()
    git.commit({"specs/candidate.py": head})
    done = kernelgate("compare", "HEAD~", "HEAD", "--device=cuda", "--json=-")
    (benchmark,) = json.loads(done.stdout)["benchmarks"]
    assert (done.returncode, benchmark["verdict"]) == (1, "slower")
