"""Runs the `history` commands on a test's folder."""

import json

import pytest
from typer.testing import CliRunner

from kernelgate.cli import app


@pytest.fixture(name="folder")
def folder_fixture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELGATE_HISTORY", str(tmp_path / "history"))
    return tmp_path / "history"


def history(*words):
    return CliRunner().invoke(app, ["history", *map(str, words)])


def check(folder, *words):
    code = history("check", f"--json={folder.parent}/out.json", *words).exit_code
    return code, json.loads((folder.parent / "out.json").read_text())


def states(said):
    return [change["state"] for change in said["changes"]]
