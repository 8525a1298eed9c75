"""Specs, manifests and accepted regressions are read as editors save them."""

import json

import pytest

from kernelgate.batch.manifest import read_manifest
from kernelgate.compare.accepted import FILE, Accepted
from kernelgate.errors import InputError
from kernelgate.spec.document import Document

ENTRY = json.dumps({"id": "NAME", "problem": "a.py", "candidate": "a.py"})
# For each kind of file: a line that holds NAME, and a function that reads NAME back.
FORMATS = {
    "spec": ("name: NAME  # café", lambda path: Document.read(path).value["name"]),
    "manifest": (ENTRY, lambda path: read_manifest(path)[0].id),
    "accepted": ("NAME time +8%: plus sûr", lambda path: Accepted(None).lines[0].name),
}


@pytest.fixture(params=FORMATS)
def read_back(request, tmp_path, monkeypatch):
    line, read = FORMATS[request.param]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").touch()

    def save_and_read(name, encoding, space=" "):
        text = f"# Zoé\r\n{line}\r\n".replace("NAME", name).replace(" ", space)
        (tmp_path / FILE).write_bytes(text.encode(encoding))
        return read(tmp_path / FILE)

    return save_and_read


@pytest.mark.parametrize("space", [" ", "\u00a0"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_any_unicode_encoding_reads_the_same(read_back, encoding, space):
    assert read_back("thé", encoding, space) == "thé"


def test_a_windows_1252_accent_in_a_comment_or_a_reason_is_harmless(read_back):
    assert read_back("tea", "cp1252") == "tea"


@pytest.mark.parametrize(("name", "space"), [("thé", " "), ("tea", "\u00a0")])
def test_windows_1252_anywhere_else_is_refused_with_its_line(read_back, name, space):
    with pytest.raises(InputError, match=f"{FILE}:2: .*Save the file as UTF-8"):
        read_back(name, "cp1252", space)
