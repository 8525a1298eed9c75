"""Files that lint refuses, because they are unreadable or too large to analyse."""

import os

import pytest
from lint_sources import (
    candidate,
    cases,
    elif_chain,
    lint_fixture,  # noqa: F401
)

from kernelgate.errors import InputError
from kernelgate.lint import lint_file


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("#" * (2**20 + 1)), "larger than 1 MiB"),
        (lambda path: path.write_text("a = b\n" * 25_000), "100,000 syntax nodes"),
        (lambda path: path.write_text("(" * 1000 + ")" * 1000), "nested too deeply"),
        (lambda path: path.write_text("a" + " + a" * 1000), "nested too deeply"),
        (lambda path: path.write_text("-" * 100_000 + "a"), "nested too deeply"),
    ],
)
def test_a_file_that_cannot_be_checked_is_bad_input(tmp_path, make, cause):
    make(tmp_path / "bad.py")
    with pytest.raises(InputError, match=rf"bad\.py: .*{cause}"):
        lint_file(tmp_path / "bad.py", require_kernel=False)


LONG_BRANCHES = {
    "chains of elif": elif_chain(350) * 4,
    "a long else": elif_chain(350) + "else:\n" + "    y = ext.run(x)\n" * 1500,
    "a long statement after returns": "if n: return ext.run(x)\n" * 90 + f"y = [{'x,' * 30_000}]",
    "conditional expressions": f"y = {'ext.run(x) if n else ' * 300}x\n" * 10,
}


@cases(LONG_BRANCHES)
def test_long_branches_get_a_verdict(lint, text):
    assert lint(candidate(forward=text)).status == "passed"


def test_names_that_refer_to_each_other_get_a_verdict(lint):
    assert lint("f = lambda g: g(f)\n" * 3000).status == "rejected"
