"""Formats numbers, dates and messages for the site's pages."""

import re
from datetime import UTC, datetime

from markupsafe import Markup

from kernelgate.compare.accepted import FILE

# What a message quotes for the reader to use: a command, or a line for the accepted regressions.
_TO_COPY = re.compile(
    rf"(?:`(?=(?:kernelgate|pip|git|pytest|python|nvidia-smi)[ `])|(?<={re.escape(FILE)}: )`)"
    r"([^`\n]+)`"
)


def digits(value: float) -> str:
    """Formats with at least three significant digits, and no exponent in the usual range."""
    return f"{value:,.0f}" if 99.95 <= value < 1e9 else f"{value:#.3g}"


def duration(time_us: float) -> str:
    """Formats a time. It stays in µs up to 100 ms, so that a column is easy to compare."""
    if time_us >= 1e7:
        return f"{digits(time_us / 1e6)} s"
    return f"{digits(time_us / 1e3)} ms" if time_us >= 1e5 else f"{digits(time_us)} µs"


def times(ratio: float) -> str:
    number = f"{ratio:.2f}" if 0.1 <= ratio < 10 else digits(ratio)
    return f"{number}\N{MULTIPLICATION SIGN}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 else f"{share * 100:.2g}%"


def used(share: float) -> str:
    """Formats the share of a tolerance that was used. Just over 100% is not rounded down."""
    if share >= 10:
        return times(share)
    return "<0.1%" if 0 < share < 0.001 else percent(max(share, 1.01) if share > 1 else share)


def change(ratio: float) -> str:
    return f"{ratio - 1:+.1%}".replace("-", "\N{MINUS SIGN}")


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def prose(message: str) -> Markup:
    """Escapes a message, and marks each command in it, so that copy.js gives it a button."""
    command = Markup('<span class="command"><code>{}</code></span>')
    parts = enumerate(_TO_COPY.split(message))
    return Markup().join(command.format(part) if index % 2 else part for index, part in parts)
