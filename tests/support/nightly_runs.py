"""Builds synthetic records of nightly runs, using the environment of a real one."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

from paths import DATA

from kernelgate.compare.saved import read_saved
from kernelgate.history import store

FIRST_NIGHT = datetime(2022, 1, 1, 2, tzinfo=UTC)
_ENVIRONMENT = json.loads((DATA / "h100_record.json").read_text())["environment"]


def commit_id(night):
    return hashlib.sha1(str(night).encode()).hexdigest()


def record(night, times_us, eager_us=200.0, driver="580.1", commit=None, batch=8):
    """The record of one night for the spec `op`. `times_us` maps each case to its time."""
    started = (FIRST_NIGHT + timedelta(days=night)).isoformat()
    benchmarks = [
        {
            "case": case,
            "direction": "forward",
            "sizes": {"batch": batch},
            "moved_bytes": 1024,
            "timings": [
                {"contender": "candidate", "median_us": time_us},
                {"contender": "eager", "median_us": eager_us},
            ],
        }
        for case, time_us in times_us.items()
    ]
    return {
        "version": 1,
        "started": started,
        "seed": night,
        "environment": _ENVIRONMENT | {"gpu": _ENVIRONMENT["gpu"] | {"driver": driver}},
        "commit": commit or {"id": commit_id(night), "subject": f"Night {night}", "time": started},
        "results": [
            {"spec": "op", "candidate": "op.py", "device": "cuda", "benchmarks": benchmarks}
        ],
    }


def write(path, document):
    path.write_text(json.dumps(document))
    return path


def add(folder, document):
    saved = read_saved(write(folder.with_suffix(".json"), document))
    return store.add(folder, saved, saved.commit)[0]
