"""Measures the verdicts per hour of `kernelgate batch`, for small, already built candidates.

Run `python -m benchmarks.throughput [CANDIDATES]` on an idle GPU.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.small_candidates import DISTINCT, write_candidates

_KERNELGATE = (sys.executable, "-m", "kernelgate")


def _seconds_of(*words: str | Path) -> float:
    began = time.monotonic()
    subprocess.run([*_KERNELGATE, *words], check=True)
    return time.monotonic() - began


def main(count: int) -> None:
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as name:
        pairs, manifest = write_candidates(Path(name), count), Path(name, "small.jsonl")
        entries = ({"problem": problem.name, "candidate": own.name} for problem, own in pairs)
        manifest.write_text("\n".join(map(json.dumps, entries)))
        distinct = [candidate for _, candidate in pairs[:DISTINCT]]
        built_s = _seconds_of("build", *distinct)
        print(f"{len(distinct)} built in {built_s:.0f} s, which is not counted", flush=True)
        elapsed_s = _seconds_of("batch", manifest, "--device=cuda")
        lines = manifest.with_suffix(".results.jsonl").read_text().splitlines()
    records = [json.loads(line)["record"] for line in lines]
    timed = [record["results"][0]["benchmarks"][0] for record in records]
    print(
        f"{records[0]['environment']['gpu']['name']}: {len(timed)} timed verdicts in "
        f"{elapsed_s:.0f} s, start-up included, or {len(timed) / elapsed_s * 3600:.0f} an hour; "
        f"{sum(one['disturbed'] for one in timed)} disturbed, "
        f"{sum(all(t['settled'] for t in one['timings']) for one in timed)} settled"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 64)
