"""Writes specs for the operators in `serving_ops`."""

import shutil
from pathlib import Path

import yaml

X = "{shape: [m, n], normal: {}}"
SUMS = f"inputs: {{x: {X}, starts: {{shape: [seqs + 1], offsets: {{total: m}}}}}}\n"
SUMS += "jitter: {m: 0.5}\ncases: {a: {sizes: {m: 40, n: 8, seqs: 5}}}"
TOPK = "dtype: bfloat16\ninit: {k: 8}\ndomain: {scales: {x: []}}\n"


def write(folder, reference, candidate, more=""):
    """The keys in `more` replace the usual ones."""
    shutil.copy(Path(__file__).with_name("serving_ops.py"), folder / "ops.py")
    usual = {
        "version": "1",
        "reference": f"ops.py:{reference}",
        "candidate": candidate and f"ops.py:{candidate}",
        "inputs": f"{{x: {X}}}",
        "cases": "{a: {sizes: {m: 64, n: 128}}}",
        "baselines": "[eager]",
    }
    own = yaml.load(more, yaml.BaseLoader) or {}
    text = "".join(f"{key}: {value}\n" for key, value in usual.items() if value and key not in own)
    (path := folder / "op.yaml").write_text(f"{more.rstrip()}\n{text}".lstrip())
    return path
