"""Builds synthetic records of a spec with a `matrix`."""

from itertools import product

import nightly_runs

from kernelgate.record import Record

_ERROR = {"max_abs": 1e-6, "mean_abs": 1e-7, "max_rel": 1e-5, "mean_rel": 1e-6}
OUTPUT = {"name": "out", "atol": 1e-4, "rtol": 1e-4, "error": _ERROR, "reference_error": None}


def grid(**keys):
    return [dict(zip(keys, values, strict=True)) for values in product(*keys.values())]


def document(points, status=lambda values: "passed", night=0, slowdown=1, **benchmark):
    """The kernel takes 2 µs plus 1 µs for every 1,000 of `n`, and eager takes twice as long."""
    cases, benchmarks = [], []
    for values in points:
        name = "-".join(["sweep", *(f"{key}_{value}" for key, value in values.items())])
        matrix, n = {"name": "sweep", "values": values}, values.get("n", 1000)
        cases.append(_case(name, status(values)) | {"matrix": matrix})
        times_us = {"candidate": (2 + n / 1000) * slowdown, "eager": 4 + n / 500}
        timings = [{"contender": c, "median_us": t, "settled": True} for c, t in times_us.items()]
        if status(values) == "passed":
            own = {"case": name, "direction": "forward", "sizes": {"n": n}, "matrix": matrix}
            benchmarks.append(own | {"moved_bytes": 3000 * n, "timings": timings} | benchmark)
    findings = [finding for case in cases for finding in case["findings"]]
    verdict = {"status": "incorrect" if findings else "passed", "findings": findings}
    record = nightly_runs.record(night, {}) | verdict
    record["results"][0] |= verdict | {"cases": cases, "benchmarks": benchmarks}
    return record


def record(*given, **more):
    return Record.model_validate(document(*given, **more))


def _case(name, status):
    output = OUTPUT | {"tolerance_share": 0.25 if status == "passed" else 30}
    trial = {"index": 0, "seed": 1, "sizes": {}, "truth": "float64", "truth_reason": None}
    wrong = {"code": "wrong_value", "message": "out[0] is off", "case": name, "reproduce": name}
    return {
        "name": name,
        "status": status,
        "findings": [wrong] if status == "incorrect" else [],
        "trials": [] if status == "not_run" else [trial | {"outputs": [output]}],
    }
