"""Makes users' text safe to print to a terminal or a CI log, and aligns it in columns."""

import io
import re
from collections.abc import Iterable, Sequence

NOT_RUN = "not run"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# GitHub's runner executes `::` at the start of a line, after any white space, and `##[` anywhere.
_LEADING_COLONS, _OLD_COMMAND = re.compile(r"^([^\S\n]*)::", re.MULTILINE), "##["


def printable(text: str) -> str:
    """Replaces control characters, and every line break other than a line feed."""
    return _CONTROL.sub("?", text)


def harmless(text: str) -> str:
    """Returns printable text, with a backslash added to disable any GitHub workflow command."""
    return _LEADING_COLONS.sub(r"\1\\::", printable(text)).replace(_OLD_COMMAND, r"##\[")


def harmless_json(text: str) -> str:
    """Returns equivalent JSON that holds no workflow command. Only `##[` can occur in JSON."""
    return text.replace(_OLD_COMMAND, r"##\u005b")


def words(code: str) -> str:
    return code.replace("_", " ")


def time_text(time_us: float) -> str:
    """Returns four significant digits, or more rather than an exponent."""
    return f"{time_us:.4g}" if time_us < 1000 else f"{time_us:.0f}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Joins the first `most` names, and counts the others."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> list[str]:
    # Imported late: importing rich advances `random`, and the tools must not change its state.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for index, head in enumerate(heads):
        grid.add_column(Text(harmless(head)), justify="left" if index < text_columns else "right")
    for row in rows:
        grid.add_row(*(Text(harmless(str(cell))) for cell in row))
    page = io.StringIO()
    Console(file=page, width=10_000, color_system=None).print(grid)
    lines = harmless(page.getvalue()).splitlines()  # a long cell is wrapped into new lines
    return [line.rstrip() for line in lines] if grid.rows else []
