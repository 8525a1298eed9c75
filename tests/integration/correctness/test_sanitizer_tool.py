"""How compute-sanitizer is found and started."""

from pathlib import Path

import pytest
from paths import DATA

from kernelgate.correctness.sanitizer import sanitize
from kernelgate.errors import MachineError

LOGS = DATA / "sanitizer"


@pytest.mark.parametrize(
    ("offered", "asked"), [("--initcheck-address-space arg", True), ("--tool arg", False)]
)
def test_shared_memory_is_checked_where_the_wheels_tool_can(tmp_path, monkeypatch, offered, asked):
    program = tmp_path / "nvidia/cu13/compute-sanitizer/compute-sanitizer"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\necho '{offered}'\n")
    program.chmod(0o755)
    monkeypatch.syspath_prepend(tmp_path)
    commands = []

    def start(command, environment):
        commands.append(command)
        Path(command[2].partition("=")[2]).write_text("========= no such library")
        raise MachineError("a worker did not start.")

    with pytest.raises(MachineError, match=r"initcheck: a worker did not start.*no such library"):
        sanitize("initcheck", start, [], LOGS / "model.py")
    assert commands[0][0] == str(program)
    assert ("--initcheck-address-space=all" in commands[0]) == asked
