"""Files that lint refuses, because they are unreadable or too large to analyse."""

import os

import pytest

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
