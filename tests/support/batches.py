"""A manifest of small candidates in a test's folder, and the batch that runs it."""

import json
import os
import subprocess
import sys
import time

from workbench import model

from kernelgate.batch.job import Line
from kernelgate.record import Finding

PROBLEM = f"""\
{model(name="Model")}
def get_init_inputs():
    return [24]

def get_inputs():
    return [torch.randn(16, 24)]
"""
WRONG = model("return x * self.weight + 1")


def write_manifest(folder, candidates, problems=None):
    """Pairs each candidate with `PROBLEM`, unless `problems` has an entry with its name."""
    lines = []
    for name, source in candidates.items():
        (folder / f"{name}.py").write_text(source)
        (folder / f"{name}_problem.py").write_text((problems or {}).get(name, PROBLEM))
        lines.append({"id": name, "problem": f"{name}_problem.py", "candidate": f"{name}.py"})
    (folder / "all.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def line(status="passed", speedup=None, code=None, name="a", key="", device="cpu"):
    findings = (Finding(code=code, message=code),) if code else ()
    fields = {"id": name, "key": key, "problem": "", "candidate": "", "device": device}
    return Line(status=status, speedup=speedup, findings=findings, **fields)


def results(folder):
    return [json.loads(line) for line in (folder / "all.results.jsonl").read_text().splitlines()]


def stalling(marker):
    """A wrong candidate whose first call writes its process ID to `marker`, and hangs."""
    return model(f"""
        if not os.path.exists({str(marker)!r}):
            print(os.getpid(), file=open({f"{marker}.draft"!r}, "w"), flush=True)
            os.rename({f"{marker}.draft"!r}, {str(marker)!r})
            time.sleep(200)
        return x * 0""")


def start_batch(folder, *words, **env):
    command = [sys.executable, "-m", "kernelgate", "batch", "all.jsonl", "--device=cpu", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, env=os.environ | env, text=True, **pipes)


def wait_until(holds, batch=None):
    deadline = time.monotonic() + 180
    while not holds():
        assert batch is None or batch.poll() is None, batch.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)
