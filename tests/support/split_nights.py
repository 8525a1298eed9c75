"""Builds the records of a suite's parts, and runs commands on them."""

import json
from datetime import datetime, timedelta
from pathlib import Path

from nightly_runs import record, write
from typer.testing import CliRunner

from kernelgate.cli import app
from kernelgate.record import Record, as_part
from kernelgate.shard import Shard

SPLIT = (("a", "b"), ("c",))


def whole(night, times_us, minute=0, gpu=None):
    """The record of a night. `times_us` maps each spec to the time of its one case."""
    document = record(night, {})
    started = datetime.fromisoformat(document["started"]) + timedelta(minutes=minute)
    results = [
        record(night, {"small": time_us})["results"][0] | {"spec": spec, "duration_s": time_us}
        for spec, time_us in times_us.items()
    ]
    if gpu:
        document["environment"]["gpu"]["name"] = gpu
    return document | {"started": started.isoformat(), "seed": minute, "results": results}


def part(number, night=0, split=SPLIT, minute=0, gpu=None, failure=None, **shard):
    """The record of a part. `failure` has the keys to change in its first result."""
    document = whole(night, dict.fromkeys(split[number - 1], 100.0), minute + number, gpu)
    if failure:
        verdict = {"status": "incorrect", "findings": [{"code": "mismatch", "message": "wrong"}]}
        document["results"][0] |= verdict | failure
        document |= verdict
    about = {"suite": "nightly", "device": "cuda", "tests": "0"} | shard
    marked = as_part(Record.model_validate(document), Shard(number=number, split=split, **about))
    return marked.model_dump(mode="json")


def command(*words):
    return CliRunner().invoke(app, [*map(str, words)])


def merge(*documents):
    """Merges these documents, or files of these bytes. Returns the exit code and the JSON."""
    paths = [Path(f"part{index}.json") for index in range(len(documents))]
    for path, one in zip(paths, documents, strict=True):
        path.write_bytes(one) if isinstance(one, bytes) else write(path, one)
    code = command("merge", *paths, "--json=merged.json").exit_code
    return code, read("merged.json")


def read(path):
    return json.loads(Path(path).read_text())


def errors(document):
    return [(f["code"], f["message"]) for f in document["findings"] if f["severity"] == "error"]


def statuses(document):
    return {result["spec"]: result["status"] for result in document["results"]}
