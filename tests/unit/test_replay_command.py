"""A finding's replay command works in another checkout."""

import pytest

from kernelgate import bundled
from kernelgate.settings import make_settings

MATMUL, MODEL = (
    str(bundled.ROOT / name) for name in ("specs/matmul.yaml", "kernels/matmul/model.py")
)


@pytest.mark.parametrize(
    ("command", "targets", "named"),
    [
        ("check", ["{here}/specs/a.yaml", "{here}/lib/a.py:f"], "specs/a.yaml lib/a.py:f"),
        ("check", ["{here}2/a.yaml", "{here}/-a.py"], "{here}2/a.yaml {here}/-a.py"),
        ("check", [MATMUL, MODEL], "matmul"),
        ("eval", [MATMUL, "{here}/mine.py"], "matmul mine.py"),
    ],
)
def test_the_command_has_no_path_of_this_machine(tmp_path, monkeypatch, command, targets, named):
    monkeypatch.chdir(tmp_path)
    given = [target.format(here=tmp_path) for target in targets]
    again = make_settings("cpu", 1, None, None).reproduce(command, given)
    assert again == f"kernelgate {command} {named.format(here=tmp_path)} --seed 1 --device cpu"


def test_a_bundled_spec_keeps_its_path_if_a_users_spec_has_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/matmul.yaml").touch()
    assert MATMUL in make_settings("cpu", 1, None, None).reproduce("check", [MATMUL, MODEL])
