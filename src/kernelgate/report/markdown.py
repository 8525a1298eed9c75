"""Builds the Markdown of a job summary.

All text from users goes in code spans, so that none of it is read as markup.
"""

import re
from collections.abc import Mapping, Sequence

from kernelgate.finds import RESTORE
from kernelgate.record import Finding
from kernelgate.text import harmless

# GitHub drops a summary of more than 1 MiB.
_MOST_LINES, _LONGEST_TEXT = 100, 1000
_CUT, _CLOSE_DETAILS = "\n\nThe JSON has the rest.", "\n\n</details>"


def code(text: str) -> str:
    text = " ".join(harmless(text).split())
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`" if text else ""


def cell(text: str) -> str:
    return code(text).replace("|", "\\|")


def table(heads: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Returns a Markdown table. Only the first column is escaped, so put users' text only there."""
    rule = ["---" if index < text_columns else "--:" for index in range(len(heads))]
    body = [[cell(name), *rest] for name, *rest in rows]
    lines = [f"| {' | '.join(row)} |" for row in (heads, rule, *body)]
    return "\n".join([*lines[:2], *_truncated(lines[2:])]) if rows else ""


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def page(
    title: str,
    findings: Sequence[Finding],
    *parts: str,
    specs: Mapping[Finding, Sequence[str]] | None = None,
) -> str:
    """Returns a heading, the findings with their `specs`, and `parts`.

    `title` and `parts` are not escaped.
    """
    items = []
    for finding in sorted(findings, key=lambda finding: finding.severity != "error"):
        label = f"**{finding.severity}**" if finding.severity == "error" else finding.severity
        if names := specs and specs.get(finding):
            label += f" in {code(', '.join(names))}:"
        where = [finding.place, finding.case and f"case {finding.case}"]
        text = f"[{finding.code}] " + ": ".join(filter(None, [*where, finding.message]))
        reproduce = f". Reproduce with {code(finding.reproduce)}" if finding.reproduce else ""
        if re.search(r"--trial \S+\.find\b", reproduce):
            reproduce += f". To get a nightly run's find, first run `{RESTORE}`"
        items.append(f"- {label} {code(text)}{reproduce}")
    return "\n\n".join(filter(None, [f"## {title}", "\n".join(_truncated(items)), *parts]))


def within(text: str, limit_bytes: int) -> str:
    """Cuts `text` to `limit_bytes` at a line end, since half a code span would become markup."""
    if len(data := text.encode()) <= limit_bytes:
        return text
    room = max(limit_bytes - len(_CUT) - len(_CLOSE_DETAILS), 0)
    kept = data[:room].rpartition(b"\n")[0].decode()
    folds = sum(line.startswith("<details>") - (line == "</details>") for line in kept.split("\n"))
    return kept and kept + _CLOSE_DETAILS * folds + _CUT


def _truncated(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *([f"\nThe JSON has {more} more."] if more > 0 else [])]
