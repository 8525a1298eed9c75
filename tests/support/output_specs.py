"""Writes a spec whose reference returns named or nested outputs."""

import pytest

SPEC = """\
version: 1
reference: code.py:reference
candidate: code.py:candidate
inputs:
  x: {shape: [rows, 8], normal: {}}
trials: 1
baselines: []
cases:
  small: {sizes: {rows: 6}}
"""
NAMED = "{'out': x * 2, 'lse': x.logsumexp(-1)}"


@pytest.fixture(name="write")
def write_fixture(tmp_path):
    def written(reference, candidate=None, more=""):
        (tmp_path / "code.py").write_text(
            "from collections import namedtuple\n"
            "Pair, Turned = namedtuple('Pair', 'a b'), namedtuple('Turned', 'b a')\n"
            f"def reference(x): return {reference}\n"
            f"def candidate(x): return {candidate or reference}\n"
        )
        (tmp_path / "spec.yaml").write_text(SPEC + more)
        return tmp_path / "spec.yaml"

    return written
