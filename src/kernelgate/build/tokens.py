"""Splits C++ into identifiers. That is enough to choose the headers that it needs."""

import re

COMMENT_OR_LITERAL = "|".join(
    [
        r"//(?:\\\n|[^\n])*",
        r"/\*(?s:.*?)\*/",
        r'R"(?P<fence>[^\s()\\]{0,16})\((?s:.*?)\)(?P=fence)"',
        r'"(?:\\(?s:.)|[^"\\\n])*"',
        r"'(?:\\[^\n]\w*|[^'\\\n])'",
    ]
)


def code_of(text: str) -> str:
    """Returns `text` without comments and literals, and with continued lines joined."""
    return re.sub(COMMENT_OR_LITERAL, " ", text).replace("\\\n", "")


def words_of(code: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", code))
