"""Reads C++ as words, which is as far as the choice of headers needs to understand it."""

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
    """Without comments and literals, and with each directive on one line."""
    return re.sub(COMMENT_OR_LITERAL, " ", text).replace("\\\n", "")


def words_of(code: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", code))
