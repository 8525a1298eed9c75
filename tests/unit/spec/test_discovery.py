"""Which files of a folder are specs."""

import json
import textwrap

import pytest
import yaml
from workbench import SPEC, write_spec

from kernelgate.errors import InputError
from kernelgate.spec.discovery import specs_in
from kernelgate.spec.suite import find_spec, find_specs


def found(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [str(path.relative_to(folder)) for path in specs_in(folder)]


@pytest.mark.parametrize(
    "text",
    [
        SPEC,
        SPEC.replace("reference", "refrence"),
        SPEC.replace("scale.py", "package.module:function"),
        SPEC + "  : [",
        SPEC.replace("\n", "\r"),
        SPEC.encode("utf-16"),
        json.dumps(yaml.safe_load(SPEC)),
        json.dumps(yaml.safe_load(SPEC), indent=8),
        json.dumps(yaml.safe_load(SPEC), indent=8).replace(",", "", 1),
        textwrap.indent(SPEC, " " * 8),
    ],
    ids=[
        *("plain", "typo", "function", "broken", "cr", "utf-16"),
        *("json", "indented json", "broken json", "indented"),
    ],
)
def test_a_spec_is_found_at_any_depth_however_it_was_saved(tmp_path, text):
    assert found(tmp_path, {"a/b/c.YML": text}) == ["a/b/c.YML"]


def test_other_yaml_counts_only_beside_a_spec_or_at_the_top(tmp_path):
    files = {
        "top.yaml": "",
        "norms/rms.yaml": SPEC,
        "norms/emptied.yaml": "",
        "data/shapes.yaml": "version: 1\ninputs: [1, 2]\n",
        "data/compose.yaml": "reference: image:latest\n",
        ".old/rms.yaml": SPEC,
        "venv/pyvenv.cfg": "",
        "venv/lib/rms.yaml": SPEC,
    }
    assert found(tmp_path, files) == ["norms/emptied.yaml", "norms/rms.yaml", "top.yaml"]


def test_a_linked_folder_is_searched_once(tmp_path):
    write_spec(tmp_path / "elsewhere")
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/linked").symlink_to("../elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to("../specs")
    assert found(tmp_path / "specs", {}) == ["linked/scale.yaml"]


def test_a_spec_in_a_subfolder_is_found_by_its_name_unless_another_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found(tmp_path, {"specs/a/mean.yaml": SPEC})
    assert [find_spec("mean").as_posix()] == [*map(str, find_specs([]))] == ["specs/a/mean.yaml"]
    found(tmp_path, {"specs/b/mean.yaml": SPEC})
    with pytest.raises(InputError, match=r"b/mean\.yaml: it has the same name as specs/a/mean"):
        find_spec("mean")
