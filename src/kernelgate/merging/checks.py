"""Merges what `history check` found in each part of a suite."""

from collections.abc import Sequence

from kernelgate.history.verdict import HistoryCheck
from kernelgate.merging.parts import Given, in_order, problems
from kernelgate.record import Finding, Status


def merge_checks(files: Sequence[Given[HistoryCheck]], lost: Sequence[Finding]) -> HistoryCheck:
    """Returns one check. `lost` has an error for each file that could not be read."""
    files = in_order(files)
    if len(files) == 1 and not (files[0].content.shard or lost):
        return files[0].content
    checks = [one.content for one in files]
    own = (_with_its_part(finding, one) for one in files for finding in one.findings)
    findings = tuple(dict.fromkeys([*problems(files), *lost, *own]))
    has_error = any(finding.severity == "error" for finding in findings)
    otherwise = Status.NOT_RUN if has_error else Status.PASSED
    statuses = {check.status for check in checks if check.status.against_kernel}
    return HistoryCheck(
        status=min(statuses, key=list(Status).index, default=otherwise),
        findings=findings,
        runs=max(check.runs for check in checks),
        series=sum(check.series for check in checks),
        changes=tuple(dict.fromkeys(change for check in checks for change in check.changes)),
    )


def _with_its_part(finding: Finding, file: Given[HistoryCheck]) -> Finding:
    """Names the part in a warning, since the counts in it cover only that part's series."""
    if finding.severity == "error" or finding.code == "damaged_file":
        return finding
    return finding.model_copy(update={"message": f"part {file.number}: {finding.message}"})
