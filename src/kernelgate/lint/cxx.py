"""Searches the C++ strings that a candidate passes to a compiler."""

import ast
import re
import tokenize
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

from kernelgate.lint import libraries
from kernelgate.lint.names import paths
from kernelgate.lint.program import Program
from kernelgate.lint.tree import arguments

_NOT_CODE = re.compile(
    r"//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)"
    r'|R"([^\s()\\]{0,16})\(.*?(?:\)\1"|\Z)|"(?:\\.|[^"\\\n])*"?'
    r"|(?<!\w)'(?:\\.|[^'\\\n]){1,4}'",
    re.DOTALL,
)


def search(program: Program, pattern: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """Yields (line in the Python file, match) for each match outside C++ comments and strings.

    The line is that of the pattern's group 1.
    """
    for literal in _compiled(program):
        text = _text(literal)
        code = _NOT_CODE.sub(lambda found: " " * len(found[0]), text)
        places: dict[str, tuple[list[int], list[int]]] = {}
        for match in pattern.finditer(code):
            # Escapes shift the lines, so match the nth occurrence in the string to the nth in the
            # file.
            mark = match[1]
            if mark not in places:
                offsets = [found.start() for found in re.finditer(re.escape(mark), text)]
                places[mark] = offsets, _lines_with(mark, literal, program.lines)
            offsets, lines = places[mark]
            index = bisect_left(offsets, match.start(1))
            yield lines[index] if index < len(lines) else literal.lineno, match


def _compiled(program: Program) -> set[ast.Constant | ast.JoinedStr]:
    found: set[ast.Constant | ast.JoinedStr] = set()
    for call in program.calls:
        if any(map(libraries.is_kernel, paths(program.values(call.func, *call.args[:1])))):
            values = program.values(*arguments(call))
            found |= {one for one in values if isinstance(one, ast.Constant | ast.JoinedStr)}
    return found


def _text(literal: ast.Constant | ast.JoinedStr) -> str:
    parts = literal.values if isinstance(literal, ast.JoinedStr) else [literal]
    return "".join(str(part.value) if isinstance(part, ast.Constant) else "_" for part in parts)


def _lines_with(mark: str, literal: ast.expr, lines: list[str]) -> list[int]:
    """Returns the line of each `mark` in the literal, ignoring comments between its parts."""
    own = lines[literal.lineno - 1 : literal.end_lineno]
    own[0] = "(" + own[0].encode()[literal.col_offset :].decode(errors="replace")
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter([f"{line}\n" for line in own]).__next__):
            if token.type == tokenize.COMMENT:
                row, column = token.start
                own[row - 1] = own[row - 1][:column]
    return [literal.lineno + row for row, line in enumerate(own) for _ in range(line.count(mark))]
