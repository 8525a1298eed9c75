"""Measures how often `compare` fails for an unchanged revision, and for one that is 3% slower.

Run `python -m benchmarks.alarms [COMPARISONS] [same] [slower] [alone]` on an idle GPU.
pytest-benchmark's verdicts are counted too, unless `alone` is given.
"""

import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import torch
import yaml

from benchmarks import plain
from kernelgate import bundled
from kernelgate.compare.comparison import Side
from kernelgate.git import Repository
from kernelgate.record import Status
from kernelgate.regression.checkouts import Checkouts, checkouts_of
from kernelgate.regression.revisions import Revisions
from kernelgate.settings import make_settings

_PARTS = ("same", "slower")
# From kernels of a few microseconds to a matrix product that reaches the GPU's power limit.
_CASES = {
    "log_softmax": ["bf16_small", "fp32_tall"],
    "matmul": ["bf16_m16", "bf16_cube4096"],
    "dirichlet_multinomial": ["small"],
    "mean": ["small", "tall"],
}
_SLOWED = {"log_softmax": ["fp32_tall"]}
# These edits make the kernel compute the first 3% of the rows twice, in the same launch.
_SLOWDOWN = {
    "team_grid(rows.count,": "team_grid(rows.count * 103 / 100,",
    "  if (several) {": "  if (row >= rows.count) row -= rows.count;\n  if (several) {",
}


def make_repository(root: Path, cases: dict[str, list[str]]) -> None:
    """Creates a git repository with the bundled kernels, and specs that have only these cases."""
    shutil.copytree(bundled.ROOT / "kernels", root / "kernels")
    shutil.copytree(bundled.ROOT / "specs", root / "specs", ignore=shutil.ignore_patterns("*.yaml"))
    for name, kept in cases.items():
        spec = yaml.safe_load((bundled.ROOT / f"specs/{name}.yaml").read_text())
        spec["cases"] = {case: spec["cases"][case] for case in kept}
        if not spec["properties"].get("differentiable"):  # only the other cases had gradients
            spec["tolerance"].pop("gradients", None)
        (root / f"specs/{name}.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    subprocess.run(["git", "init", "--quiet", root], check=True)
    commit(root, "Add the kernels")


def slow_down(root: Path) -> None:
    source = root / "kernels/log_softmax/softmax.cu"
    for old, new in _SLOWDOWN.items():
        text = source.read_text()
        assert old in text
        source.write_text(text.replace(old, new))
    commit(root, "Make log_softmax 3% slower")


def commit(root: Path, subject: str) -> None:
    git = ["git", "-C", str(root), "-c", "user.name=benchmark", "-c", "user.email=none"]
    subprocess.run([*git, "add", "--all"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", subject], check=True)


def _run(checkouts: Checkouts, part: str, count: int, alone: bool) -> None:
    base, slow = map(checkouts.repository.commit, ("HEAD~", "HEAD"))
    head, names = (base, [*_CASES]) if part == "same" else (slow, [*_SLOWED])
    side, ours, theirs = Side(name=part, commit=None), 0, 0
    for name in islice(cycle(names), count):
        began, spec = time.monotonic(), f"specs/{name}.yaml"
        settings, given = (
            make_settings("cuda", None, None, None),
            [f"{checkouts.repository.root}/{spec}"],
        )
        builder = Revisions(checkouts, settings, given, 0.02, everything=True).compare(base, head)
        found, took_s = builder.conclude(side, side, 0.02, []), time.monotonic() - began
        slower = [one.name for one in found.benchmarks if one.verdict == "slower"]
        # A comparison that cannot decide exits 3, which is an alarm too.
        ours += found.status is not Status.PASSED if part == "same" else bool(slower)
        print(f"{found.status} in {took_s:.1f} s")
        for one in found.benchmarks:
            change = f"{one.ratio - 1:+.2%} ({one.interval})" if one.ratio else "not timed"
            print(f"  {one.name}: {one.verdict}, {change}, {one.rounds} rounds. {one.note or ''}")
        for finding in (one for one in found.findings if one.severity == "error"):
            print(f"  {finding.code}: {finding.message}")
        if not alone:
            theirs += (red := _plain_fails([checkouts.of(one).root / spec for one in (base, head)]))
            print(f"  pytest-benchmark is {'red' if red else 'green'}")
        sys.stdout.flush()
    other = "" if alone else f" and pytest-benchmark in {theirs}"
    print(f"{part}: of {count}, kernelgate turned red in {ours}{other}")


def _plain_fails(specs: list[Path]) -> bool:
    """Whether pytest-benchmark finds the second spec slower. Each is timed in a new process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.plain", "kernelgate.regression.revisions"])
    with tempfile.TemporaryDirectory() as storage:
        for index, spec in enumerate(specs):
            with ProcessPoolExecutor(1, context) as pool:
                red = pool.submit(plain.fails, spec, Path(storage), index > 0).result()
    return red


def main(words: list[str]) -> None:
    count = int(words.pop(0)) if words and words[0].isdecimal() else 20
    if unknown := set(words) - {*_PARTS, "alone"}:
        sys.exit(f"unknown word {unknown.pop()!r}; choose from same, slower, alone")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for part in [word for word in words if word in _PARTS] or _PARTS:
        with tempfile.TemporaryDirectory() as folder:
            make_repository(root := Path(folder).resolve(), _CASES if part == "same" else _SLOWED)
            slow_down(root)
            with checkouts_of(Repository(root)) as checkouts:
                _run(checkouts, part, count, "alone" in words)


if __name__ == "__main__":
    main(sys.argv[1:])
