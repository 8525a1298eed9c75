"""A candidate's error message cannot issue a workflow command."""

import json

from workbench import model, write_spec
from workflow_commands import ATTEMPTS, obeyed


def test_a_candidates_error_issues_no_command_through_pytest_or_json(tmp_path, kernelgate):
    raising = model(f"print({ATTEMPTS!r})\nraise RuntimeError({ATTEMPTS!r})")
    write_spec(tmp_path / "specs", candidate=raising)
    done = kernelgate("run", "--device=cpu", "--json=-")
    assert (done.returncode, "stop-commands" in done.stderr) == (1, True)
    assert "##[error]" in json.loads(done.stdout)["findings"][0]["message"]
    assert obeyed(done.stdout + done.stderr) == []
