"""Writes the lines of a new spec as YAML in which text stays text."""

import re
import sys
from typing import Any

import yaml

# A spec's numbers are those of YAML 1.2, so PyYAML would leave text such as `1e-4` without quotes.
_PLAIN = re.compile(
    r"(?i)(?!(yes|no|on|off|true|false|null)$)([a-z_]|\.\./)([\w./*+-]|[ :](?=[\w*+-]))*", re.ASCII
)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = None if _PLAIN.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def pair(key: str, value: Any) -> str:
    """Returns `key: value` on one line."""
    # Only outside braces can `file.py:name` go without quotes.
    is_bare = isinstance(value, str) and _PLAIN.fullmatch(value)
    return f"{_flow(key)}: {value if is_bare else _flow(value)}"


def _flow(value: Any) -> str:
    text = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=sys.maxsize
    )
    return text.strip()[1:-1]


def range_around(constant: float) -> dict[str, float]:
    """Returns the bounds of a `uniform` that replaces a constant, which a kernel could ignore."""
    reach = (abs(constant) or 1) / 2
    return {"low": float(f"{constant - reach:.3g}"), "high": float(f"{constant + reach:.3g}")}


def is_plain(value: Any) -> bool:
    """Returns whether `{literal: value}` gives the value back unchanged."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(one) for key, one in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
