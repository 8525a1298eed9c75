"""Builds the parts that all Plotly charts share.

Colours are given as variables of site.css, which charts.js resolves in the browser.
"""

import re
import textwrap
from typing import Any

from kernelgate.text import printable

Json = dict[str, Any]

# Plotly reads tags and entities in all text, `%{...}` in some, and `$...$` as TeX.
_MARKUP = re.compile(r"[&<>%$]")
_LINE, _MOST_LINES = 48, 5


def literal(text: str) -> str:
    """Escapes `text`, so that Plotly shows it unchanged."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(text))


def wrapped(text: str) -> str:
    """Escapes and wraps `text`. Plotly does not wrap, and hides a label wider than the chart."""
    lines = textwrap.wrap(text[: 2 * _LINE * _MOST_LINES], _LINE, max_lines=_MOST_LINES)
    return "<br>".join(map(literal, lines))


def axis(title: str, **more: object) -> Json:
    return {
        "title": {"text": title, "standoff": 8},
        "gridcolor": "var(--grid)",
        "linecolor": "var(--line)",
        "zeroline": False,
        "automargin": True,
        **more,
    }


def figure(traces: list[Json], **layout: object) -> Json:
    shared = {
        "paper_bgcolor": "var(--card)",
        "plot_bgcolor": "var(--card)",
        "font": {"family": "var(--font)", "size": 11, "color": "var(--muted)"},
        "margin": {"l": 10, "r": 26, "t": 10, "b": 38},
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": "var(--card)",
            "bordercolor": "var(--muted)",
            "align": "left",
            "font": {"family": "var(--font)", "size": 12, "color": "var(--text)"},
        },
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "tracegroupgap": 0},
    }
    return {"data": traces, "layout": shared | layout}
