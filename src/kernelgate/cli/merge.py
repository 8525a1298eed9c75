"""Implements `merge`."""

from collections.abc import Sequence
from pathlib import Path

from kernelgate.cli.output import Output, exit_code_of
from kernelgate.compare.measured import Fingerprint
from kernelgate.errors import ExitCode, InputError
from kernelgate.history.verdict import HistoryCheck
from kernelgate.merging.files import merge_files
from kernelgate.record import Record, Status, Verdict, has_finding
from kernelgate.report.repeats import without_repeats
from kernelgate.report.series import check_text
from kernelgate.report.terminal import findings_text
from kernelgate.text import harmless, listed, table, words


def merge(out: Output, paths: Sequence[Path]) -> None:
    merged = merge_files(paths)
    print(merged_text(merged))
    is_bad = has_finding(merged, InputError.code)
    out.code = ExitCode.BAD_INPUT if is_bad else exit_code_of(merged)
    out.json_text = merged.model_dump_json(indent=2)


def merged_text(merged: Verdict) -> str:
    if isinstance(merged, HistoryCheck):
        return check_text(merged, ())
    results = merged.results if isinstance(merged, Record) else ()
    errors = [f for f in without_repeats(merged.findings, results) if f.severity == "error"]
    names = {s: [r.spec or r.candidate for r in results if r.status is s] for s in Status}
    specs = "; ".join(f"{words(status)}: {listed(own)}" for status, own in names.items() if own)
    lines = [
        *(_parts_table(merged) if isinstance(merged, Record) else ()),
        findings_text(errors),
        f"kernelgate merge: {words(merged.status)}" + (f" ({specs})" if specs else ""),
    ]
    return harmless("\n".join(filter(None, lines)))


def _parts_table(record: Record) -> list[str]:
    rows = []
    for part in record.parts:
        own = [result for result in record.results if result.spec in part.specs]
        on_gpu = any(result.device == "cuda" for result in own)
        machine = Fingerprint.of(part.environment, "cuda" if on_gpu else "cpu") if own else "-"
        seconds = sum(result.duration_s or 0 for result in own)
        rows.append((part.number, machine, part.seed, len(own), f"{seconds:.0f}"))
    return table(("part", "machine", "seed", "specs", "seconds"), rows, 2)
