"""Builds the source of a candidate, and lints it."""

from textwrap import indent

import pytest

from kernelgate.lint import lint_file

HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.cpp_extension import load_inline
"""
EXT = "ext = load_inline('ext', '', functions=['run'])\n"


def candidate(top=EXT, forward="return ext.run(x)", init="pass", base="nn.Module"):
    methods = f"def __init__(self):\n    super().__init__()\n{indent(init, '    ')}\n"
    if forward:
        methods += f"def forward(self, x):\n{indent(forward, '    ')}\n"
    return f"{HEAD}{top}\nclass ModelNew({base}):\n{indent(methods, '    ')}"


def cases(table):
    return pytest.mark.parametrize("text", table.values(), ids=list(table))


@pytest.fixture(name="lint")
def lint_fixture(tmp_path):
    def run(text, require_kernel=True):
        path = tmp_path / "candidate.py"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return lint_file(path, require_kernel)

    return run


def elif_chain(length):
    rest = "".join(f"elif n == {n}:\n    y = ext.run(x)\n" for n in range(1, length))
    return f"if n == 0:\n    y = ext.run(x)\n{rest}"
