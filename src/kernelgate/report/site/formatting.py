"""Numbers and dates as the pages write them."""

from datetime import UTC, datetime


def digits(value: float) -> str:
    """At least three significant ones, with no exponent in the usual range."""
    return f"{value:,.0f}" if 99.95 <= value < 1e9 else f"{value:#.3g}"


def duration(time_us: float) -> str:
    """Kernels stay in one unit, so that a column can be compared at a glance."""
    if time_us >= 1e7:
        return f"{digits(time_us / 1e6)} s"
    return f"{digits(time_us / 1e3)} ms" if time_us >= 1e5 else f"{digits(time_us)} µs"


def times(ratio: float) -> str:
    number = f"{ratio:.2f}" if 0.1 <= ratio < 10 else digits(ratio)
    return f"{number}\N{MULTIPLICATION SIGN}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 else f"{share * 100:.2g}%"


def used(share: float) -> str:
    """A share of a tolerance. One that is just over it is not rounded down to 100%."""
    if share >= 10:
        return times(share)
    return "<0.1%" if 0 < share < 0.001 else percent(max(share, 1.01) if share > 1 else share)


def change(ratio: float) -> str:
    return f"{ratio - 1:+.1%}".replace("-", "\N{MINUS SIGN}")


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
