"""Formats a run's record as a Markdown job summary."""

from collections import Counter

from kernelgate.record import Finding, Record, Result, Status
from kernelgate.report import markdown, terminal
from kernelgate.report.repeats import without_repeats
from kernelgate.report.search import search_lines
from kernelgate.report.sweep_table import SweepTable
from kernelgate.text import words


def summary(record: Record) -> str:
    counts = Counter(words(result.status) for result in record.results)
    totals = ", ".join(f"{count} {status}" for status, count in counts.items())
    origins, commit = record.parts or [record], record.commit
    gpus = dict.fromkeys(one.environment.gpu.name for one in origins if one.environment.gpu)
    about = [
        f"Seed {' and '.join(dict.fromkeys(str(one.seed) for one in origins))}",
        f"on {' and '.join(map(markdown.code, gpus))}" if gpus else "without a GPU",
        f"at {markdown.code(commit.short)}" if commit else "",
    ]
    speeds = [
        markdown.table(
            ["benchmark", *terminal.speed_heads([*map(markdown.cell, baselines)])],
            [(f"{spec} {case}", *rest) for spec, case, *rest in rows],
            2,
        )
        for baselines, rows in terminal.speed_rows(record).items()
    ]
    notes = [*terminal.speed_notes(record), *search_lines(record)]
    specs: dict[Finding, list[str]] = {}
    for result in record.results:
        for finding in without_repeats(result.findings, [result]):
            specs.setdefault(finding, []).append(result.spec or result.candidate)
    return markdown.page(
        f"kernelgate: {words(record.status)} ({totals or 'no spec'})",
        without_repeats(record.findings, record.results),
        f"{', '.join(filter(None, about))}.",
        markdown.table(("spec", "status", "cases passed"), [*map(_row, record.results)], 2),
        *speeds,
        *map(_sweep, terminal.sweep_tables(record)),
        "\n".join(f"- {markdown.code(note)}" for note in notes),
        specs=specs,
    )


def _sweep(table: SweepTable) -> str:
    keys = table.key_columns
    rows = [[row[0], *map(markdown.cell, row[1:keys]), *row[keys:]] for row in table.rows]
    parts = [
        markdown.code(table.title) + ("" if table.is_complete else ". The JSON has all."),
        markdown.table([*map(markdown.cell, table.heads)], rows, 0),
        "\n".join(f"- {markdown.code(note)}" for note in table.notes),
    ]
    return "\n\n".join(filter(None, parts))


def _row(result: Result) -> tuple[str, str, str]:
    passed = sum(case.status is Status.PASSED for case in result.cases)
    cases = f"{passed} of {len(result.cases)}" if result.cases else "-"
    return result.spec or result.candidate, words(result.status), cases
