"""The command line and the pytest plugin, as users run them."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from workbench import SPEC, model, write_spec

from kernelgate.record import Record

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
ON_CPU = SPEC + "device: cpu\n"


def test_run_feeds_pytest_benchmark_and_compares_with_a_saved_run(tmp_path, kernelgate):
    write_spec(tmp_path / "specs", ON_CPU + "properties: {differentiable: [x]}\n")
    done = kernelgate("run", "--json", "-", "--", "--benchmark-save=base", "--junitxml=junit.xml")
    assert done.returncode == 0, done.stderr
    assert "of copy rate" in done.stderr
    forward, backward, _ = Record.model_validate_json(done.stdout).results[0].benchmarks
    assert (forward.moved_bytes, backward.direction) == ((2 * 16 + 1) * 24 * 4, "backward")

    saved = json.loads(next(tmp_path.glob(".benchmarks/*/*.json")).read_text())
    stats = {one["fullname"]: one["stats"] for one in saved["benchmarks"]}
    assert len(stats) == 6
    for timing in forward.timings:
        theirs = stats[f"bench[scale-small-{timing.contender}]"]
        assert theirs["median"] * 1e6 == pytest.approx(timing.median_us, abs=1e-3)
        assert theirs["rounds"] == len(timing.samples_us)
    assert len(list(ElementTree.parse(tmp_path / "junit.xml").iter("testcase"))) == 8

    (tmp_path / "specs/candidate.py").write_text(model("time.sleep(0.02)\nreturn x * self.weight"))
    gate = ["--benchmark-compare", "--benchmark-compare-fail=median:0.01", "-k", "small-candidate"]
    slower = kernelgate("run", "--", *gate)
    assert slower.returncode == 1
    assert "regression" in slower.stdout.splitlines()[-1]
    assert "Traceback" not in slower.stderr


def test_a_failure_ends_with_a_command_that_reproduces_it(tmp_path, kernelgate):
    wrong = model("y = x * self.weight\ny[-1, 3] += len(x) != 16\nreturn y")
    write_spec(tmp_path / "a [b]::c", ON_CPU, candidate=wrong)
    done = kernelgate("run", "a [b]::c", "--json=first.json")
    (finding,) = json.loads((tmp_path / "first.json").read_text())["findings"]
    assert done.returncode == 1
    assert finding["reproduce"] in done.stdout
    assert "1 failed, 1 passed, 2 skipped" in done.stdout
    assert json.loads((tmp_path / "first.json").read_text())["results"][0]["benchmarks"] == []

    again = kernelgate(*shlex.split(finding["reproduce"])[1:])
    assert again.returncode == 1
    assert re.sub(r", shrunk from \(.*?\)", "", finding["message"].splitlines()[0]) in again.stdout


def test_a_baseline_that_fails_is_not_run_and_the_candidate_is_still_timed(tmp_path, kernelgate):
    forward = (
        "if sys.argv[0].endswith('worker/child/__main__.py'): os._exit(1)\nreturn x * self.weight"
    )
    write_spec(tmp_path / "specs", ON_CPU, model(forward, name="Model", top="import sys"))
    done = kernelgate("run", "--json", "-", PYTEST_XDIST_WORKER="gw0", PYTEST_ADDOPTS="-k nothing")
    own, eager = json.loads(done.stdout)["results"][0]["benchmarks"][0]["timings"]
    assert done.returncode == 0
    assert own["median_us"] > 0
    assert eager["median_us"] is None
    assert "exit code 1" in eager["reason"]


def test_rivals_are_timed_and_one_that_cannot_be_imported_is_not_run(tmp_path, kernelgate):
    rivals = "rivals: {other: candidate.py:ModelNew, absent: absent.py:Model, ill: ill.py:M}\n"
    spec = ON_CPU.replace("24}}", "24}, baselines: [other, absent, ill]}") + rivals
    write_spec(tmp_path / "specs", spec.replace("[eager]", "[]"))
    (tmp_path / "specs/absent.py").write_text("import no_such_package")
    (tmp_path / "specs/ill.py").write_text("\nraise OSError('no libcudnn')")
    done = kernelgate("run", "--json", "-")
    _, other, absent, ill = json.loads(done.stdout)["results"][0]["benchmarks"][0]["timings"]
    assert done.returncode == 0
    assert (other["contender"], other["median_us"] > 0) == ("other", True)
    assert "vs other" in done.stderr
    assert absent["median_us"] is None
    assert "absent was not run: it needs a package" in done.stderr
    assert ill["reason"].endswith("ill.py:2: OSError: no libcudnn")


def test_without_a_gpu_run_skips_and_passes_only_if_it_checked_something(tmp_path, kernelgate):
    write_spec(tmp_path / "specs", SPEC + "device: cuda\n")
    done = kernelgate("run", **NO_GPU)
    assert done.returncode == 3
    assert "4 skipped" in done.stdout
    assert "not run: scale (no GPU" in done.stdout.splitlines()[-1]

    write_spec(tmp_path / "specs/host", ON_CPU, name="other")
    done = kernelgate("run", "--", "-k", "not bench", **NO_GPU)
    assert done.returncode == 0
    assert "not run: scale (no GPU" in done.stdout.splitlines()[-1]


@pytest.mark.parametrize("words", ["-k build", "-k bench --benchmark-skip"])
def test_a_run_whose_options_select_no_check_exits_3(tmp_path, kernelgate, words):
    write_spec(tmp_path / "specs", ON_CPU)
    done = kernelgate("run", "--json", "-", "--", *words.split())
    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "not_run")


def test_plain_pytest_that_checks_nothing_exits_3_unless_it_has_other_tests(tmp_path, python):
    write_spec(tmp_path / "specs", SPEC + "device: cuda\n")
    (tmp_path / "test_other.py").write_text("def test_other(): assert 1 + 1 == 2")
    for words, code in [(["specs"], 3), ([], 0)]:
        command = [python, "-m", "pytest", "--kernelgate-device=cpu", *words]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == code


@pytest.mark.parametrize("words", ["gpu", "run --device cuda", "check rms_norm_cpu --device cuda"])
def test_asking_for_a_missing_gpu_exits_3(kernelgate, words):
    done = kernelgate(*words.split(), "--json", "-", **NO_GPU)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "not_run")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run", "no spec was found"),
        ("run bad", "bad/scale.yaml:11: trails: unknown key"),
        ("run late", "late/scale.yaml:6: state.wait: unknown parameter"),
        ("run good -- -k nothing", "nothing ran"),
        ("run good -- --kernelgate-seed=2", "Give `kernelgate run` --seed=2"),
        ("check rms_norm_cp", "did you mean `rms_norm_cpu`"),
        ("check rms_norm_cpu gone.py", "gone.py: no such file"),
        ("check rms_norm_cpu --json good", "cannot be written"),
    ],
)
def test_bad_input_exits_2_without_a_traceback(tmp_path, kernelgate, in_process, words, cause):
    (tmp_path / "specs").mkdir()
    write_spec(tmp_path / "good")
    write_spec(tmp_path / "bad", SPEC.replace("baselines", "trails"))
    write_spec(tmp_path / "late", ON_CPU.replace("weight", "wait"))
    done = (kernelgate if words.startswith("run") else in_process)(*words.split())
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stdout + done.stderr


def test_an_interrupted_run_is_not_a_pass(tmp_path):
    waits = model("if len(x) < 3: open('began', 'w'); time.sleep(600)\nreturn x * self.weight")
    spec = ON_CPU.replace("device", "  tiny: {sizes: {batch: 1, dim: 2}}\ndevice")
    write_spec(tmp_path / "specs", spec, candidate=waits)
    command = [sys.executable, "-m", "kernelgate", "run", "--json=record.json"]
    running = subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "began").exists() and running.poll() is None:
        time.sleep(0.05)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 3
    assert json.loads((tmp_path / "record.json").read_text())["status"] == "not_run"


def test_plain_pytest_collects_a_folder_of_specs_and_no_other_yaml(tmp_path, python):
    later = "  later: {sizes: {batch: 2, dim: 2}, suites: [nightly]}\ndevice"
    write_spec(tmp_path / "specs", ON_CPU.replace("device", later))
    (tmp_path / "compose.yaml").write_text("services: {}\n")

    def pytest_says(*words):
        command = [python, "-m", "pytest", "-q", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert "2 passed, 5 deselected" in pytest_says("-k", "check", "--kernelgate-suite=nightly")
    assert "needs one process" in pytest_says("-n2", "--kernelgate-json=record.json")
    (tmp_path / "specs/candidate.py").write_text(model("return x.clone()"))
    assert "1 failed, 1 passed" in pytest_says("-p", "no:benchmark")
    assert "1 failed" in pytest_says("-x", "-k", "bench", "--benchmark-disable")
    (tmp_path / "specs/broken.yaml").write_text("a: [\n")
    write_spec(tmp_path / "specs/again", ON_CPU)
    said = pytest_says()
    assert "broken.yaml:2: not YAML" in said
    assert "it has the same name as" in said


def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-u", "-m", "kernelgate", "init"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, done.stderr) == (3, "error: the output was closed\n")
