"""Text from users is printed safely to a terminal or a CI log."""

import json

from hypothesis import given
from hypothesis import strategies as st
from workflow_commands import ATTEMPTS, obeyed

from kernelgate.text import harmless, harmless_json, table

PIECES = [*":#[\\\n\r \t\x0c\x85\u00a0\u2028a", "::", "##["]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@given(TEXTS)
def test_no_text_gives_a_workflow_command_and_escaping_twice_changes_nothing(text):
    safe = harmless(text + ATTEMPTS)
    assert (obeyed(safe), obeyed("\n".join(safe.splitlines())), harmless(safe)) == ([], [], safe)


def test_a_compilers_message_is_left_as_it_is():
    message = "a.cu(3): error: no `std::max` in ::cuda\n  #define A(x) x##_t\n\t[[nodiscard]]"
    assert harmless(message) == message


def test_a_cell_that_is_wrapped_gives_no_workflow_command():
    lines = table(["", ATTEMPTS], [("", ATTEMPTS), ("", "a" + " ::error::x" * 2000)], 2)
    assert obeyed("\n".join(lines)) == []


@given(TEXTS)
def test_json_in_a_log_keeps_its_value(text):
    document = {text: [text + ATTEMPTS]}
    safe = harmless_json(json.dumps(document, indent=2, ensure_ascii=False))
    assert (obeyed(safe), json.loads(safe)) == ([], document)
