"""A commit slows the CPU example down, and every command reports the slowdown."""

import json
import shutil

from repository import Git

from kernelgate import bundled

KERNEL = "kernels/rms_norm_cpu/rms_norm.cpp"
ROWS = "  for (int64_t b = 0; b < x.rows; ++b) {"
# So much slower that no machine's noise matters.
SLOW = f"  for (volatile int again = 0; again < 50; again = again + 1)\n{ROWS}"
SUBJECT = "Tidy <b>the</b> `loop`"


def test_a_slow_commit_is_compared_recorded_found_and_reported(tmp_path, kernelgate):
    for folder in ("kernels/common", "kernels/rms_norm_cpu"):
        shutil.copytree(bundled.ROOT / folder, tmp_path / folder)
    specs, git = bundled.ROOT / "specs", Git(tmp_path)
    spec = (specs / "rms_norm_cpu.yaml").read_text().replace("properties:", "baselines: [eager]\n#")
    files = {"specs/rms_norm_cpu.py": (specs / "rms_norm_cpu.py").read_text()}
    files |= {"specs/rms_norm_cpu.yaml": spec, ".gitignore": "results/\n.kernelgate/\n"}
    good = git.commit(files)

    def nights(count):
        for _ in range(count):
            ran = kernelgate("run", "--device=cpu", "--json=results/record.json")
            assert ran.returncode == 0, ran.stdout + ran.stderr
            assert kernelgate("history", "add", "results/record.json").returncode == 0

    def said(code, *words):
        done = kernelgate(*words, "--json=-")
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    nights(5)
    said(0, "history", "check")
    git("switch", "--quiet", "--create", "tidy")
    git.commit({"README.md": "Before"})
    slow = git.commit({KERNEL: (tmp_path / KERNEL).read_text().replace(ROWS, SLOW)}, SUBJECT)
    last = git.commit({"README.md": "After"})

    compared = said(1, "compare", "--merge-base", "main", "tidy", "--markdown=results/summary.md")
    assert [(b["name"], b["verdict"]) for b in compared["benchmarks"]] == [
        ("rms_norm_cpu-small", "slower")
    ]
    assert "| `rms_norm_cpu-small` | slower |" in (tmp_path / "results/summary.md").read_text()

    nights(3)
    checked = said(1, "history", "check")
    (change,) = (one for one in checked["changes"] if one["state"] == "open")
    assert (change["good"]["id"], change["bad"]["id"]) == (good, last)
    assert change["note"].startswith("Timed in turns")

    (culprit,) = said(0, "bisect")["culprits"]
    assert [(one["id"], one["subject"]) for one in culprit["commits"]] == [(slow, SUBJECT)]

    assert kernelgate("report", "--out", "results/site").returncode == 0
    assert last[:10] in (tmp_path / "results/site/index.html").read_text()
    assert git("status", "--porcelain") == ""

    git.commit({"accepted-regressions.txt": "rms_norm_cpu-* time +90000%: it shows the gate"})
    assert "accepted" in {one["state"] for one in said(0, "history", "check")["changes"]}
