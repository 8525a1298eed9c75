"""Follows the tutorial, with its own files, edits and commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from repository import Git

from kernelgate import bundled

PAGE = (bundled.ROOT / "docs/tutorial.md").read_text()


def test_the_tutorial_ends_as_it_says(tmp_path):
    pytest.importorskip("triton")
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.S):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    commands = iter(re.findall(r"```console\n\$ (.*)", PAGE))
    edits = iter(re.findall(r"```diff\n-(.*)\n\+(.*)", PAGE))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    def run(command, code):
        done = subprocess.run(
            f"{command} 2>&1", shell=True, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
        )
        print(f"$ {command}\n{done.stdout}")
        assert done.returncode == code
        return done.stdout

    def edit(name, old, new):
        text = (tmp_path / name).read_text()
        assert old in text
        (tmp_path / name).write_text(text.replace(old, new))

    said = run(test := next(commands), 1)
    assert "(n=1, d=3), shrunk from" in said
    assert "each row is the truth times a factor of its own" in said
    replay = re.search(r"assert_correct\(\.\.\., (.*)\)", said)[1] + ", save='failure'"
    edit("test_softmax.py", "seed=1", replay)
    run(test, 1)
    run(script := next(commands), 1)
    edit("softmax.py", *next(edits))
    assert "The result matches the truth." in run(script, 0)
    edit("test_softmax.py", replay, "seed=1")
    run(test, 0)
    assert "test_speed-baseline" in run(next(commands), 0)
    run(next(commands), 0)
    Git(tmp_path).commit({".gitignore": "__pycache__/\nfailure/\n"})
    edit("softmax.py", *next(edits))
    assert "[slower]" in run(next(commands), 1)
