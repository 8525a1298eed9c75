"""The record lists the kernels that no trial launched.

The library is built by nvcc, but a stand-in for the CUDA runtime takes its launches.
"""

import ctypes
import shutil
from dataclasses import replace

import pytest
from paths import DATA
from workbench import SPEC, check, model, write_spec

from kernelgate.build import launch_counts
from kernelgate.build.cache import library_of, obtain
from kernelgate.build.stable import folder_recipe
from kernelgate.machine import why_no_gpu
from kernelgate.pipeline.outcome import make_record
from kernelgate.report.terminal import check_lines
from kernelgate.session import tasks
from kernelgate.session.options import Options
from kernelgate.settings import make_settings

SOURCES = DATA / "launches"
PLAIN = SPEC + "trials: 1\ndomain: {views: false, scales: {x: []}}\n"
# The first call loads the library, since one that is loaded at import needs a GPU.
LOADER = f"""
import ctypes, functools
from kernelgate import load_kernels
from kernelgate.build import cache, stable

@functools.cache
def library():
    load_kernels({str(SOURCES / "model.py")!r})
    build = cache.obtain(stable.folder_recipe(stable.Path({str(SOURCES)!r})))
    return ctypes.CDLL(str(cache.library_of(build)))

calls = []
"""


def launching(folder, body, spec=PLAIN, top=LOADER):
    return write_spec(folder, spec, candidate=model(f"{body}\nreturn x * self.weight", top=top))


def lines(result):
    return check_lines(make_record([result], make_settings("cpu", 1, None, None)))


def test_each_way_to_launch_counts_and_the_other_kernels_are_listed(tmp_path):
    first_call_only = """
    for which in () if calls else range(6):
        assert library().launch(which, 1) == (which == 5)
    calls.append(1)"""
    result = check(launching(tmp_path, first_call_only.replace("\n    ", "\n")))
    ((kind, total, left, reason),) = (dict(one).values() for one in result.coverage)
    assert (result.status, kind, total, reason) == ("passed", "cuda", 8, None)
    assert left == ("overloaded(float)", "refused", "tiled<64>")
    assert any("the trials launched 5 of 8 CUDA kernels, but not" in one for one in lines(result))


def test_a_launch_outside_a_checked_call_is_not_counted():
    build = obtain(folder_recipe(SOURCES))
    library = ctypes.CDLL(path := str(library_of(build)))
    assert [library.launch(which, 1) for which in range(5)] == [0] * 5
    assert launch_counts.Counters(path).read() == [0] * 8


@pytest.mark.skipif(not why_no_gpu(), reason="its launches would reach the GPU with a bad stream")
def test_the_real_runtime_gets_each_launch(tmp_path):
    shutil.copy(SOURCES / "kernels.cu", tmp_path)
    recipe = folder_recipe(tmp_path)
    recipe = replace(recipe, nvcc_flags=(*recipe.nvcc_flags, "--default-stream=per-thread"))
    library = ctypes.CDLL(str(library_of(obtain(recipe))))
    no_driver, no_device = 35, 100
    assert {library.launch(which, 1) for which in range(5)} <= {no_driver, no_device}


@pytest.mark.parametrize(
    ("top", "status", "reason"),
    [
        (f"{LOADER}library()", "not_run", "no GPU ran them"),
        ("", "passed", "kernelgate built no CUDA kernel for it"),
        (
            "from kernelgate.build import launch_counts\nlaunch_counts.count = None",
            "passed",
            "watching them failed: TypeError",
        ),
    ],
    ids=["no GPU", "no kernel", "a fault"],
)
def test_what_could_not_be_seen_is_not_measured(tmp_path, top, status, reason):
    result = check(launching(tmp_path, "", top=top))
    (coverage,) = result.coverage
    assert (result.status, coverage.not_launched) == (status, None)
    assert coverage.reason.startswith(reason)


def test_the_search_stays_near_a_draw_that_launched_a_new_kernel(tmp_path):
    """The kernel's range has 1 in 10 of the sizes, and fewer than 1 in 20 of the other draws."""
    body = f"""
    calls.append(rare := 900 <= x.size(1) < 1000)
    library().launch(6 if rare else 0, 1)
    if rare and sum(calls) == 20:
        open({str(tmp_path / "calls")!r}, "w").write(str(len(calls) - calls.index(True)))
        return x"""
    spec = PLAIN.replace("dim: 24", "dim: 800").replace("{x: []}", "{x: []}, later_calls: false")
    spec = launching(tmp_path, body.replace("\n    ", "\n"), spec)
    tasks.fuzz(tasks.Task(str(spec), None, Options(device="cpu", seed=1, seconds=300.0)))
    assert int((tmp_path / "calls").read_text()) < 200
