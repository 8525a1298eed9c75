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
