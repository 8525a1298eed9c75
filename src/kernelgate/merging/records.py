"""Merges the records of a suite's parts."""

from collections.abc import Iterator, Sequence

from kernelgate.compare.saved import in_utc
from kernelgate.merging.parts import MISSING_PART, Given, in_order, problems
from kernelgate.record import Finding, Record, Result, Status, Verdict, overall, warn
from kernelgate.shard import Part
from kernelgate.text import listed


def merge_records(files: Sequence[Given[Record]], lost: Sequence[Finding]) -> Record:
    """Returns one record with a result for each spec. `lost` has an error for each unread file."""
    files = in_order(files)
    first = files[0]
    if len(files) == 1 and not (first.content.shard or lost):
        return first.content
    errors = (*problems(files), *_unfinished(files), *lost)
    kept = _one_result_for_each_spec(files)
    results = [*(result for _, result in kept), *_not_run(first.content, kept)]
    own = (Verdict(status=one.content.status, findings=one.findings) for one in files)
    verdict = overall([Verdict(status=Status.NOT_RUN, findings=errors), *own, *results])
    is_incomplete = errors and not verdict.status.against_kernel
    return Record(
        status=Status.NOT_RUN if is_incomplete else verdict.status,
        findings=verdict.findings,
        started=min(in_utc(one.content.started) for one in files if one.plan == first.plan),
        seed=first.content.seed,
        environment=first.content.environment,
        results=tuple(sorted(results, key=lambda result: result.spec or "")),
        dtype=first.content.dtype,
        commit=first.content.commit,
        parts=tuple(part for one in files for part in _parts_in(one, kept)),
    )


_Kept = Sequence[tuple[Given[Record], Result]]


def _one_result_for_each_spec(files: Sequence[Given[Record]]) -> _Kept:
    """Keeps the first result of a spec that ran twice, unless only a later one has failed."""
    pairs = [(one, result) for one in files for result in one.content.results]
    kept: dict[str | None, tuple[Given[Record], Result]] = {}
    for pair in sorted(pairs, key=lambda pair: not pair[1].status.against_kernel):
        kept.setdefault(pair[1].spec, pair)
    return list(kept.values())


def _unfinished(files: Sequence[Given[Record]]) -> Iterator[Finding]:
    for one in files:
        shard, ran = one.content.shard, {result.spec for result in one.content.results}
        if shard and (left := [spec for spec in shard.specs if spec not in ran]):
            said = f"{one.path}: {shard} ended before it ran {listed(left)}"
            yield Finding(code=MISSING_PART, message=said)


def _not_run(first: Record, kept: _Kept) -> Iterator[Result]:
    """Yields a result for each spec of the suite that has none, so that reports list the spec."""
    if not (shard := first.shard):
        return
    ran = {result.spec for _, result in kept}
    for spec in (spec for specs in shard.split for spec in specs if spec not in ran):
        findings = (warn("not_checked", f"no part has a result for {spec}"),)
        yield Result(
            status=Status.NOT_RUN, findings=findings, spec=spec, candidate="", device=shard.device
        )


def _parts_in(file: Given[Record], kept: _Kept) -> Iterator[Part]:
    """Yields the file's own run, or its parts if it was merged before."""
    record = file.content
    specs = tuple(result.spec for one, result in kept if one is file and result.spec)
    for part in record.parts:
        yield part.model_copy(update={"specs": tuple(s for s in part.specs if s in specs)})
    if not record.parts:
        yield Part(
            number=file.number,
            started=record.started,
            seed=record.seed,
            environment=record.environment,
            commit=record.commit,
            specs=specs,
        )
