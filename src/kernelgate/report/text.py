"""Aligned columns, in which no text of a user's can steer the terminal."""

import io
import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

NOT_RUN = "not run"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def harmless(text: str) -> str:
    return _CONTROL.sub("?", text)


def words(code: str) -> str:
    return code.replace("_", " ")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> list[str]:
    grid = Table(box=None, pad_edge=False)
    for index, head in enumerate(heads):
        grid.add_column(Text(harmless(head)), justify="left" if index < text_columns else "right")
    for row in rows:
        grid.add_row(*(Text(harmless(str(cell))) for cell in row))
    page = io.StringIO()
    Console(file=page, width=10_000, color_system=None).print(grid)
    return [line.rstrip() for line in page.getvalue().splitlines()] if grid.rows else []
