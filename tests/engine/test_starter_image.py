"""The Dockerfile that `kernelgate init` writes, under a real Podman."""

import os
import re
import subprocess
import sys

import pytest
from paths import ROOT

TEMPLATE = (ROOT / "src/kernelgate/starter/templates/Dockerfile").read_text()


@pytest.fixture
def launch(engine_environment, tmp_path):
    (tmp_path / "Dockerfile").write_text(TEMPLATE.replace("@SOURCE@", ""))

    def run(*command, source=""):
        return subprocess.run(
            [sys.executable, "-m", "kernelgate.container", "--", *command],
            cwd=tmp_path,
            env=os.environ | engine_environment | {"KERNELGATE_SOURCE": source},
            capture_output=True,
            text=True,
        )

    return run


def test_an_empty_source_is_explained(launch):
    done = launch("true")
    assert done.returncode == 3
    assert "KERNELGATE_SOURCE: is empty" in done.stderr


def test_a_new_source_keeps_pytorch_and_works_for_any_user(launch, wheel_url, starter_podman):
    done = launch("sh", "-c", "command -v nox; command -v kernelgate; pwd", source=wheel_url)
    assert done.stdout == "/opt/venv/bin/nox\n/opt/venv/bin/kernelgate\n/checkout\n", done.stderr
    assert re.search(r"RUN pip install .*torch.*\n--> Using cache", done.stderr)
    image = re.search(r"localhost/kernelgate:\w+", done.stderr)[0]
    for user in ("1000:1000", "4321:4321"):
        command = ("sh", "-c", 'touch "$HOME/file" && kernelgate doctor --device=cpu')
        said = starter_podman.run("podman", "run", "--rm", f"--user={user}", image, *command)
        assert "ready for the CPU only" in said
        install = "cd && mkdir op && touch op/op.py op/pyproject.toml && pip install -e op"
        command = ("sh", "-c", f"{install} && cd / && python -c 'import op; print(op)'")
        said = starter_podman.run("podman", "run", "--rm", f"--user={user}", image, *command)
        assert "/home/kernelgate/op/op.py" in said
