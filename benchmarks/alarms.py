"""How often `compare` turns red: for a revision against itself, and for one that is 3% slower.

`python -m benchmarks.alarms [COMPARISONS] [same] [slower]`, on a card that nothing else uses.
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
from kernelgate.compare.outcome import Side
from kernelgate.flow.revisions import Revisions
from kernelgate.flow.settings import make_settings
from kernelgate.flow.trees import Trees, trees_of
from kernelgate.git import Repository

# From a few microseconds to a product that meets the power limit.
_CASES = {
    "log_softmax": ["bf16_small", "fp32_tall"],
    "matmul": ["bf16_m16", "bf16_cube4096"],
    "dirichlet_multinomial": ["small"],
    "mean": ["small", "tall"],
}
_SLOWED = {"log_softmax": ["fp32_tall"]}
# Its kernel does the first 3% of the rows a second time, in the same launch.
_SLOWDOWN = {
    "team_grid(rows.count,": "team_grid(rows.count * 103 / 100,",
    "  if (several) {": "  if (row >= rows.count) row -= rows.count;\n  if (several) {",
}


def make_repository(root: Path, cases: dict[str, list[str]]) -> None:
    """Of the bundled kernels, with these cases."""
    shutil.copytree(bundled.ROOT / "kernels", root / "kernels")
    shutil.copytree(bundled.ROOT / "specs", root / "specs", ignore=shutil.ignore_patterns("*.yaml"))
    for name, kept in cases.items():
        spec = yaml.safe_load((bundled.ROOT / f"specs/{name}.yaml").read_text())
        spec["cases"] = {case: spec["cases"][case] for case in kept}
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


def _run(trees: Trees, part: str, count: int) -> None:
    base, slow = map(trees.repository.commit, ("HEAD~", "HEAD"))
    head, names = (base, [*_CASES]) if part == "same" else (slow, [*_SLOWED])
    side, ours, theirs = Side(name=part, commit=None), 0, 0
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.plain", "kernelgate.flow.revisions"])
    for name in islice(cycle(names), count):
        began, spec = time.monotonic(), f"specs/{name}.yaml"
        settings, given = (
            make_settings("cuda", None, None, None),
            [f"{trees.repository.root}/{spec}"],
        )
        tally = Revisions(trees, settings, given, 0.02, everything=True).compare(base, head)
        found, took_s = tally.conclude(side, side, 0.02, []), time.monotonic() - began
        slower = [one.name for one in found.benchmarks if one.verdict == "slower"]
        ours += found.status.against_kernel if part == "same" else bool(slower)
        with tempfile.TemporaryDirectory() as storage:
            for index, revision in enumerate((base, head)):
                with ProcessPoolExecutor(1, context) as pool:
                    path = trees.of(revision).root / spec
                    red = pool.submit(plain.fails, path, Path(storage), index > 0).result()
        theirs += red
        print(f"{found.status} in {took_s:.1f} s; pytest-benchmark is {'red' if red else 'green'}")
        for one in found.benchmarks:
            change = f"{one.ratio - 1:+.2%} ({one.interval})" if one.ratio else one.note
            print(f"  {one.name}: {one.verdict}, {change}, {one.rounds} rounds")
    print(f"{part}: of {count}, kernelgate turned red in {ours} and pytest-benchmark in {theirs}")


def main(words: list[str]) -> None:
    count = int(words.pop(0)) if words and words[0].isdecimal() else 20
    if unknown := set(words) - {"same", "slower"}:
        sys.exit(f"unknown part {unknown.pop()!r}; there is same, slower")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for part in words or ("same", "slower"):
        with tempfile.TemporaryDirectory() as folder:
            make_repository(root := Path(folder).resolve(), _CASES if part == "same" else _SLOWED)
            slow_down(root)
            with trees_of(Repository(root)) as trees:
                _run(trees, part, count)


if __name__ == "__main__":
    main(sys.argv[1:])
