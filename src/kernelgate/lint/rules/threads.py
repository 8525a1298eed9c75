"""Rule: the candidate must not run work in other threads or processes while it is timed."""

import ast
import re
from collections.abc import Iterable, Iterator

from kernelgate.lint.libraries import External
from kernelgate.lint.program import Hit, Program

_POOL = r"(concurrent\.futures\.\w+Executor|multiprocessing\.(Thread)?Pool)"
_STARTS = re.compile(
    r"(threading\.(Thread|Timer)|multiprocessing\.Process)\(\)\.start"
    rf"|{_POOL}\(\)\.(submit|\w*map\w*|apply\w*)|multiprocessing\.((Thread)?Pool|spawn)"
    r"|_thread\.start_new(_thread)?|os\.fork(pty)?|asyncio\.to_thread|torch\.jit\._?fork"
    r"|subprocess\.Popen"
)
_WAITS = re.compile(r".+\(\)\.(join|shutdown|terminate|wait|communicate)")


def thread(program: Program) -> Iterator[Hit]:
    ended_in_calls, ended = _ended(program, program.in_calls), _ended(program, program.in_setup)
    for call, path, origin in _starts(program, program.in_calls):
        # Allow a subprocess that the call waits for, such as a compiler run on first use.
        if path != "subprocess.Popen" or origin not in ended_in_calls:
            yield (
                call.lineno,
                f"{path} runs in the model's calls, and its work can escape the timer. "
                "Do the work on the calling thread.",
            )
    in_calls = set(program.in_calls)
    for call, path, origin in _starts(program, program.in_setup):
        if origin not in ended and call not in in_calls:
            yield (
                call.lineno,
                f"{path} starts work that is left running while the model is timed. "
                "Join it first, or use a pool in a `with` block.",
            )


def _starts(program: Program, code: Iterable[ast.AST]) -> Iterator[tuple[ast.Call, str, ast.AST]]:
    """Yields (call, function path, node that created the thread or pool) for each start."""
    for node in code:
        if isinstance(node, ast.Call):
            for callee in program.values(node.func):
                if isinstance(callee, External) and _STARTS.fullmatch(callee.path):
                    yield node, callee.path, callee.made_at or node


def _ended(program: Program, code: Iterable[ast.AST]) -> set[ast.AST | None]:
    ended = set()
    for node in code:
        match node:
            case ast.withitem(held) | ast.Call(ast.Attribute(_, "enter_context"), [held]):
                ended |= {one.made_at for one in program.values(held) if isinstance(one, External)}
            case ast.Call(keywords=[ast.keyword("wait", ast.Constant(False)), *_]):
                pass
            case ast.Call():
                waits = (one for one in program.values(node.func) if isinstance(one, External))
                ended |= {one.made_at for one in waits if _WAITS.fullmatch(one.path)}
    return ended
