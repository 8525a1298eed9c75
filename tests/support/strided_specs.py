"""Writes a spec whose input comes from a generator with unusual strides."""

import pytest

SPEC = """\
version: 1
reference: code.py:reference
candidate: code.py:candidate
inputs:
  x: {shape: [rows, 8], python: make}
  cache: {shape: [rows, 8], python: make}
trials: 1
cases:
  small: {sizes: {rows: 6}}
"""
PADDED = "torch.randn(rows, 20)[:, 3:11]"
IN_PLACE = "in_place: [cache]\n"


@pytest.fixture(name="write")
def write_fixture(tmp_path):
    def written(make, more="", candidate="cache.copy_(x)", spec=SPEC):
        (tmp_path / "code.py").write_text(
            f"import numpy, torch\ndef make(rows): return {make}\n"
            f"def reference(x, cache): cache.copy_(x)\ndef candidate(x, cache): {candidate}\n"
        )
        (tmp_path / "spec.yaml").write_text(spec + more)
        return tmp_path / "spec.yaml"

    return written
