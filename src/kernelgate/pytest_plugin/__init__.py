"""Collects YAML specs as tests.

pytest loads this module in every run, so it imports nothing heavy until it meets a spec.
"""

from pathlib import Path

import pytest

from kernelgate.spec.discovery import holds_specs, is_yaml

_SPEC_FOLDERS = pytest.StashKey[dict[Path, bool]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernelgate").addoption
    add("--kernelgate-suite", choices=["pr", "nightly"], default="pr", help="the cases to collect")
    add("--kernelgate-device", choices=["auto", "cuda", "cpu"], default="auto", help="where to run")
    add("--kernelgate-seed", type=int, help="the seed of the trials (default: a new one)")
    add("--kernelgate-timeout", type=float, help="seconds for each step of a candidate's code")
    add("--kernelgate-build-timeout", type=float, help="seconds for compiling a candidate")
    add("--kernelgate-sanitize", action="store_true", help="also run compute-sanitizer")
    add("--kernelgate-profile", action="store_true", help="also profile what was timed")
    add("--kernelgate-json", type=Path, help="write the run's record to this file")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("kernelgate_json") and config.getoption("numprocesses", None):
        raise pytest.UsageError(
            "--kernelgate-json needs one process: under xdist each has a record"
        )
    for stage in ("build", "check", "sanitize", "bench", "profile"):
        config.addinivalue_line("markers", f"kernelgate_{stage}: the {stage} stage of a spec")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not is_yaml(file_path):
        return None
    known = parent.config.stash.setdefault(_SPEC_FOLDERS, {})
    if file_path.parent not in known:
        known[file_path.parent] = holds_specs(file_path.parent)
    if not (known[file_path.parent] or parent.session.isinitpath(file_path)):
        return None
    from kernelgate.pytest_plugin.nodes import SpecFile

    return SpecFile.from_parent(parent, path=file_path)
