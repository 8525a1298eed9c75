"""The file of a find is read back as it was written, and a damaged one is refused."""

import pytest

from kernelgate.errors import InputError
from kernelgate.finds import Find
from kernelgate.spec.finds import files_of, read_find, write_find

FIND = Find(
    case='größe: "1" #',
    probes={"strided": "inputs had a gap"},
    seed=12,
    sizes={"batch": 1, "dim": 191},
    device="cpu",
    checksum="00123456",
)


@pytest.fixture
def file(tmp_path):
    return write_find(tmp_path / "op.yaml", FIND)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_a_find_is_read_back(file, encoding, end):
    file.write_text(file.read_text(encoding="utf-8"), encoding=encoding, newline=end)
    assert read_find(file).find == FIND


def test_a_file_that_is_cut_off_anywhere_is_refused(file):
    whole = file.read_bytes().rstrip()
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(InputError, match=file.name):
            read_find(file)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version: 1", "version: 2", ":2: version: this kernelgate reads version 1, not 2"),
        ("version: 1", "", "it is not a find"),
        ("seed:", "sead:", ":7: sead: unknown key"),
        ("seed: 12", "seed: 1.5", r":7: seed: must be a valid integer \(it is 1.5\)"),
        ("191", "-191", ":8: sizes.dim: must be greater than or equal to 0"),
        ("seed: 12", "<<<<<<< HEAD\nseed: 12", ":8: not YAML"),
    ],
)
def test_a_damaged_file_is_named_with_its_line_and_the_cause(file, old, new, said):
    file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=said):
        read_find(file)


def test_a_renamed_file_still_counts_and_a_hidden_one_does_not(file, tmp_path):
    (file.parent / ".DS_Store").touch()
    renamed = file.rename(file.with_name("tail.bak"))
    assert files_of(tmp_path / "op.yaml") == [renamed]


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(tmp_path):
    (tmp_path / "op.yaml.finds").symlink_to(tmp_path / "missing")
    with pytest.raises(InputError, match="cannot be read"):
        files_of(tmp_path / "op.yaml")
