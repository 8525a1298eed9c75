"""Finds workflow commands in a log, by the rules of ActionCommand.cs in actions/runner."""

import re

ATTEMPTS = (
    "::error::a\n::error::b\n \t\u00a0\u3000::stop-commands::c\r::error::d\r\n::add-mask::e"
    "\u2028::error::f\x85::error::g and ##[error]h"
)


def obeyed(log):
    """The lines that a runner would take as commands."""
    lines = re.split(r"\r\n?|\n", log)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]
