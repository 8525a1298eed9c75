"""`kernelgate run` finds the specs in subfolders."""

import json

from workbench import SPEC, model, write_spec


def test_a_wrong_kernel_in_a_subfolder_fails_the_run(tmp_path, kernelgate):
    write_spec(tmp_path / "specs", SPEC + "device: cpu\n")
    write_spec(tmp_path / "specs/sub", SPEC + "device: cpu\n", None, model("return x + 1"), "deep")
    done = kernelgate("run", "--json", "-", "--", "-k", "check")
    statuses = {one["spec"]: one["status"] for one in json.loads(done.stdout)["results"]}
    assert (done.returncode, statuses) == (1, {"scale": "passed", "deep": "incorrect"})
